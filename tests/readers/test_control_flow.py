"""One policy for loops, branches and sizes that the data decides, in every format."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tflite_files import TFLiteFile
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

import energy_profiler as ep

onnx = pytest.importorskip("onnx")

GRU = Path(__file__).parents[2].parent / "shared/cases/files/keras_gru.tflite"
STEP = 4 * 8 * 8  # the MACs of a 4 × 8 input and an 8 × 8 weight
ROW = 4 * 8 * 4  # and that input's bytes


def whole(report):
    assert (report.uncounted, report.doubts) == ([], ())
    assert sum(layer.macs for layer in report.layers) == report.totals.macs
    return report.totals


class Net(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.large, self.small, self.run = nn.Linear(8, 8, bias=False), nn.Linear(8, 2, bias=False), forward
        self.register_buffer("limit", torch.tensor(6))
        self.eval().requires_grad_(False)

    def forward(self, x):
        return self.run(self, x)


def counting(test, first=0, step=1):
    return lambda m, x: torch.while_loop(
        lambda i, h: test(m, i, h), lambda i, h: (i + step, m.large(h)), (torch.tensor(first), x)
    )[1]


def choice(condition):
    return lambda m, x: torch.cond(condition(m, x), lambda t: m.small(t).repeat(1, 4), lambda t: m.large(t), (x,))


def until_large(m, x):
    return torch.while_loop(lambda h: h.sum() < 100, lambda h: (m.large(h) * 0 + h * 2,), (x,))[0]


def exported(tmp_path, forward):
    torch.export.save(torch.export.export(Net(forward), (torch.ones(4, 8),)), tmp_path / "m.pt2")
    return tmp_path / "m.pt2"


@pytest.fixture
def of_onnx(tmp_path):
    def run(text, constants=(), **options):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
        arrays = {"w": np.ones((8, 8), "float32"), **dict(constants)}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()
        )
        onnx.save(model, tmp_path / "m.onnx")
        return ep.profile(tmp_path / "m.onnx", **options)

    return run


@pytest.fixture
def of_tflite(tmp_path):
    def run(file, *inputs, **options):
        (tmp_path / "m.tflite").write_bytes(file.to_bytes())
        return ep.profile(tmp_path / "m.tflite", *inputs, **options)

    return run


def dense(graph, x, units=8, rows=4):
    return graph.op("FULLY_CONNECTED", [x, graph.weight(units, 8), -1], (rows, units), "FullyConnected")


def tflite_loop(comparison, first, bound, step):
    """With no ``bound``, it is an input."""
    file = TFLiteFile()
    test, body = file.subgraph(), file.subgraph()
    (i, _, n), (j, h, m) = ([g.input(dtype="int32"), g.input(4, 8), g.input(dtype="int32")] for g in (test, body))
    test.op(comparison, [i, n], (), dtype="bool")
    body.outputs = [body.op("ADD", [j, body.constant(step)], (), dtype="int32"), dense(body, h), m]
    x = file.input(4, 8)
    carried = [file.constant(first), x, file.input(dtype="int32") if bound is None else file.constant(bound)]
    file.outputs = file.op("WHILE", carried, [(), (4, 8), ()], "While", CondSubgraphIndex=1, BodySubgraphIndex=2)[1:2]
    return file


@pytest.mark.parametrize(
    ("forward", "macs"),
    [
        (counting(lambda m, i, h: i < 10**6), 10**6 * STEP),
        (counting(lambda m, i, h: i < m.limit), 6 * STEP),
        (counting(lambda m, i, h: (i >= 0) & (h.sum() > 0), 9, -2), 5 * STEP),
        (lambda m, x: scan(lambda h, row: (m.large(h) + row, h * 2), torch.zeros(8), x)[1], STEP),
        (lambda m, x: map_rows(lambda row: m.large(row), x), STEP),
        (choice(lambda m, x: m.limit > 0), STEP // 4),
    ],
)
def test_a_module_and_its_export_agree(tmp_path, forward, macs):
    live, file = whole(ep.profile(Net(forward), (4, 8))), whole(ep.profile(exported(tmp_path, forward)))
    assert live.macs == file.macs == macs
    assert (live.add, live.flash_bytes, live.peak_ram_bytes) == (file.add, file.flash_bytes, file.peak_ram_bytes)


def test_one_branch_in_four_formats(tmp_path, of_onnx, of_tflite):
    forward = choice(lambda m, x: x.sum() > 0)
    text = """g (float[4, 8] x, bool c) => (float[4, ?] y) { y = If(c) <
        then_branch = a () => (float[4, 2] p) { p = MatMul(x, v) },
        else_branch = b () => (float[4, 8] q) { q = MatMul(x, w) }> }"""
    file = TFLiteFile()
    for units in (2, 8):
        dense(side := file.subgraph(), side.input(4, 8), units)
    file.op("IF", [file.input(dtype="bool"), file.input(4, 8)], (4, -1), "If", ThenSubgraphIndex=1, ElseSubgraphIndex=2)
    reports = ep.profile(Net(forward), (4, 8)), ep.profile(exported(tmp_path, forward))
    for report in (*reports, of_onnx(text, {"v": np.ones((8, 2), "float32")}), of_tflite(file)):
        totals = whole(report)
        assert (totals.macs, totals.params, totals.flash_bytes) == (STEP, 80, 320)
        assert any("the side with more work" in note for note in report.assumptions)


def test_the_first_loop_of_a_process_is_not_unrolled():
    code = """if 1:
        import torch, energy_profiler as ep
        class Net(torch.nn.Linear):
            def forward(self, x):
                step = lambda i, h: (i + 1, h @ self.weight)
                return torch.while_loop(lambda i, h: i < 10**7, step, (torch.tensor(0), x))[1]
        assert ep.profile(Net(8, 8), (1, 8)).totals.macs == 64 * 10**7"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize("comparison", ["LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "NOT_EQUAL", "EQUAL"])
def test_trips_are_those_of_running_the_counter(of_tflite, comparison):
    holds = getattr(np, comparison.lower())
    for first, bound, step in np.random.default_rng(0).integers(-6, 7, (25, 3)).tolist():
        trips = next((trip for trip in range(99) if not holds(first + step * trip, bound)), None)
        if trips is None:
            with pytest.raises(ep.ProfileError, match="--size trips="):
                of_tflite(tflite_loop(comparison, first, bound, step))
        else:
            totals = whole(of_tflite(tflite_loop(comparison, first, bound, step)))
            assert (totals.macs, totals.add, totals.params, totals.flash_bytes) == (*[trips * STEP] * 2, 64, 256)


def test_an_unbounded_loop_is_asked_for_given_or_measured(tmp_path, of_tflite):
    for run in (
        lambda **options: ep.profile(Net(until_large), (4, 8), **options),
        lambda path=exported(tmp_path, until_large), **options: ep.profile(path, **options),  # noqa: B008
        lambda **options: of_tflite(tflite_loop("LESS", 0, None, 1), **options),
    ):
        with pytest.raises(ep.ProfileError, match="nothing bounds it; give it, as in --size trips="):
            run()
        assert whole(run(size={"trips": 12})).macs == 12 * STEP
        with pytest.raises(ep.ProfileError, match=r"no size 'steps'.*it has trips"):
            run(size=["trips=1", "steps=2"])
    # Sums of 8 and of 32 pass 100 after 4 and 2 doublings.
    totals = whole(ep.profile(Net(until_large), data=torch.tensor([[1.0] * 8, [4.0] * 8])))
    assert totals.macs == totals.effective_macs == 3 * 64


@pytest.mark.parametrize("size", ["trips", "trips=-1", "trips=1.5", f"trips={2**40}", {"trips": None}])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ep.ProfileError, match="a name and a whole number"):
        ep.profile(nn.ReLU(), (1, 2), size=size)


def test_a_graph_file_keeps_a_loop(tmp_path, of_tflite):
    report = of_tflite(tflite_loop("LESS", 0, None, 1), size="trips=7")
    ep.save_graph(tmp_path / "m.tflite", tmp_path / "m.graph", size="trips=7")
    again = ep.profile(tmp_path / "m.graph")
    assert (again.totals, again.what_if, again.assumptions) == (report.totals, report.what_if, report.assumptions)


def loop_text(steps, outer="", result="y"):
    return f"""g (float[4, 8] x) => (float[?, ?] {result}) {{
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[?, 8] h) => (bool more, float[?, 8] out) {{
            more = Identity(go) {steps} }}> {outer} }}"""


@pytest.mark.parametrize(
    ("steps", "rows"),
    [("out = MatMul(h, w)", 2), ("t = MatMul(h, w) u = MatMul(t, w) out = MatMul(u, w)", 2),
     ("t = MatMul(h, w) u = Add(t, x) v = MatMul(u, w) out = MatMul(v, w)", 3)],
)  # fmt: skip
def test_ram_is_that_of_the_unrolled_loop(of_onnx, steps, rows):
    """A product holds its input and its output, and a body that reads ``x`` keeps that too. The counter is 8 bytes."""
    assert whole(of_onnx(loop_text(steps), {"n": 1000})).peak_ram_bytes == rows * ROW + 8


def test_nested_loops_multiply(of_onnx):
    inner = """out = Loop({}, "", h) <body = c (int64 j, bool on, float[4, 8] k) => (bool again, float[4, 8] o) {{
        again = Identity(on) o = MatMul(k, w) }}>"""
    totals = whole(of_onnx(loop_text(inner.format("n")), {"n": 1000}))
    assert (totals.macs, totals.params) == (10**6 * STEP, 64)
    assert whole(of_onnx(loop_text(inner.format("i")), {"n": 10})).macs == 10 * 9 * STEP  # a triangle, at its bound


def test_slices_and_caches_in_a_loop(of_onnx):
    constants = {"n": 3, "zero": [0], "two": [2]}
    window = "a = Unsqueeze(i, zero) e = Add(a, two) s = Slice(x, a, e) t = MatMul(s, w) out = Identity(h)"
    assert whole(of_onnx(loop_text(window), constants)).macs == 3 * STEP // 2
    cache = of_onnx(loop_text("t = MatMul(h, w) out = Concat<axis=0>(t, x)", "z = MatMul(y, w)", "z"), constants)
    assert whole(cache).macs == (3 * 3 + 4) * STEP  # 12 rows on each trip, and 16 after
    doubling = of_onnx(loop_text("t = MatMul(h, w) out = Concat<axis=0>(t, t)"), {"n": 5})
    assert [doubt.code for doubt in doubling.doubts] == ["data-dependent"]


def test_scans_and_sequences_stack_their_rows(of_onnx):
    scanned = """g (float[8] s, float[8, 5] x) => (float[5, 8] y) {
        last, all = Scan<num_scan_inputs=1, scan_input_axes=[1], body = b (float[8] h, float[8] r) =>
            (float[8] out, float[8] row) { t = MatMul(h, w) out = Add(t, r) row = Identity(out) }>(s, x)
        y = MatMul(all, w) }"""
    assert whole(of_onnx(scanned)).macs == 2 * 5 * 64
    appended = """g (float[4, 8] x) => (float[?, 8] y) { e = SequenceEmpty()
        all = Loop(n, "", e) <body = b (int64 i, bool go, seq(float) s) => (bool more, seq(float) out) {
            more = Identity(go) t = MatMul(x, w) out = SequenceInsert(s, t) }>
        rows = ConcatFromSequence<axis=0>(all) y = MatMul(rows, w) }"""
    assert whole(of_onnx(appended, {"n": 3})).macs == 2 * 3 * STEP


def test_a_side_that_cannot_run_or_returns_more(of_onnx):
    text = """g (float[4, 8] x, bool c) => (float[?, ?] y) {{ y = If(c) <
        then_branch = a () => (float[?, ?] p) {{ p = {} }},
        else_branch = b () => (float[4, 8] q) {{ q = MatMul(x, w) }}> }}"""
    totals = whole(of_onnx(text.format("MatMul(x, v)"), {"v": np.ones((9, 99), "float32")}))
    assert (totals.macs, totals.flash_bytes) == (STEP, 4 * (64 + 9 * 99))
    assert [doubt.code for doubt in of_onnx(text.format("Concat<axis=0>(x, x)")).doubts] == ["data-dependent"]


def test_sizes_that_the_data_decides(of_onnx, of_tflite):
    masked = "g (float[4, 8] x, bool[4] m) => (float[?, 8] y) { r = Compress<axis=0>(x, m) y = MatMul(r, w) }"
    assert whole(of_onnx(masked)).macs == STEP
    frames = """g (float[4, 8] x, int64 n) => (float[?, 8] y) {{
        {} at = Range(zero, m, one) r = Gather(x, at) y = MatMul(r, w) }}"""
    constants = {"zero": 0, "one": 1, "most": 30}
    assert whole(of_onnx(frames.format("m = Min(n, most)"), constants)).macs == 30 * 64
    with pytest.raises(ep.ProfileError, match="--size length="):
        of_onnx(frames.format("m = Add(n, one)"), constants)
    assert whole(of_onnx(frames.format("m = Add(n, one)"), constants, size={"length": 9})).macs == 10 * 64

    file = TFLiteFile()
    x, found = file.input(20, 8), file.op("WHERE", [file.input(20, dtype="bool")], (-1, 1), dtype="int64")
    dense(file, file.op("GATHER_ND", [x, found], (-1, 8)), rows=-1)
    assert whole(of_tflite(file)).macs == 20 * 64


def test_tflite_composites_and_graphs_that_call_themselves(of_tflite):
    file = TFLiteFile()
    dense(inner := file.subgraph(), inner.input(4, 8))
    x = file.input(4, 8)
    for _ in range(2):
        x = file.op("STABLEHLO_COMPOSITE", [x], (4, 8), "StableHLOComposite", DecompositionSubgraphIndex=1)
    totals = whole(of_tflite(file))
    assert (totals.macs, totals.params) == (2 * STEP, 64)
    inner.op("CALL", inner.inputs, (4, 8), "Call", Subgraph=1)
    with pytest.raises(ep.ProfileError, match="call each other"):
        of_tflite(file)


def test_a_microcontroller_runs_the_body_on_each_trip(of_tflite):
    short, middle, long = (
        of_tflite(tflite_loop("LESS", 0, trips, 1), hw="stm32l4r5-tflm-f32").totals for trips in (10, 20, 30)
    )
    assert long.latency_s - middle.latency_s == pytest.approx(middle.latency_s - short.latency_s)
    assert long.latency_s > 2.5 * short.latency_s
    assert ep.profile(Net(counting(lambda m, i, h: i < 9)), (4, 8), hw="stm32l4r5-tflm-f32").totals.macs == 9 * STEP


@pytest.mark.skipif(not GRU.exists(), reason="needs ../shared")
def test_a_keras_gru():
    totals = whole(ep.profile(GRU))
    assert totals.macs == 49 * 3 * 64 * (10 + 64) + 64 * 12
