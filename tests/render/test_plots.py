import io
import os
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import pytest
from msgspec.structs import replace
from test_render import AWKWARD, awkward_report, long_report, report
from torch import nn

import energy_profiler as ep
from energy_profiler.cli.destination import Destination
from energy_profiler.errors import ProfileError
from energy_profiler.render import plot, render
from energy_profiler.render.backends import markdown, plots
from energy_profiler.render.document import Axis, Heading, Point, Scatter, Series
from energy_profiler.render.formats import IMAGES
from energy_profiler.report import Estimate, Uncounted

UNSPLIT = ["compute_energy_j", "memory_energy_j", "mul_energy_j", "add_energy_j"]


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def bars(axes):
    """For each part, the length of each bar."""
    return [[bar.get_width() for bar in part] for part in axes.containers]


def test_no_title_or_legend_lies_on_its_chart():
    figure = plot([ep.profile("zoo:addlight", hw=hw) for hw in ("45nm", "stm32h747")])
    figure.draw_without_rendering()
    for panel in figure.subfigs[1:]:
        chart = panel.axes[0].get_tightbbox()
        assert not any(each.get_window_extent().overlaps(chart) for each in (*panel.texts, *panel.legends))
        assert panel.bbox.contains(*chart.min) and panel.bbox.contains(*chart.max)


def test_the_split_follows_the_price_of_each_operation():
    model = nn.Sequential(nn.Linear(10, 20), nn.ReLU())
    totals = ep.profile(model, (1, 10)).totals
    assert totals.mul_energy_j * 1e12 == pytest.approx(200 * 3.7)
    assert totals.add_energy_j * 1e12 == pytest.approx(200 * 0.9)
    assert totals.compute_energy_j * 1e12 == pytest.approx(200 * 4.6 + 20 * 0.9)
    by_cycles = ep.profile(model[0], (1, 10), hw="cc1010").totals  # 5 cycles to multiply and 1 to add
    assert by_cycles.mul_energy_j / by_cycles.compute_energy_j == pytest.approx(5 / 6)
    assert by_cycles.add_energy_j / by_cycles.compute_energy_j == pytest.approx(1 / 6)
    measured = ep.profile(model, (1, 10), hw="stm32h747").totals
    assert (measured.mul_energy_j, measured.add_energy_j) == (None, None)


def test_bars_stack_the_parts_of_each_layer():
    energy, _ = report({"a": 10**12, "b": 2 * 10**12}).plot().axes
    assert [label.get_text() for label in energy.get_yticklabels()] == ["a", "b"]
    assert bars(energy) == [pytest.approx(part) for part in ([2, 4], [0.75, 1.5], [0.25, 0.5], [1, 2])]
    assert [bar.get_x() for bar in energy.containers[-1]] == pytest.approx([3, 6])


@pytest.mark.parametrize(
    ("lacking", "label", "lengths"),
    [(UNSPLIT[2:], "Energy", [3, 1]), (UNSPLIT, "Energy", [4]), ([*UNSPLIT, "energy_j"], "Latency", [1000])],
)
def test_what_a_profile_cannot_split_is_whole(lacking, label, lengths):
    axes = report({"a": 10**12}, lacking).plot().axes[0]
    assert axes.get_xlabel() == label
    assert [length for (length,) in bars(axes)] == pytest.approx(lengths)


def test_the_ram_limit_is_drawn_if_it_is_near():
    (line,) = report(ram_limit_bytes=2048).plot().axes[-1].lines
    assert list(line.get_ydata()) == [2048, 2048]
    far = report(ram_limit_bytes=2**30)
    assert not far.plot().axes[-1].lines
    assert any("a limit of 1.00 GiB" in text for text in texts(render([far], "svg")))


def test_a_long_model_shows_its_costliest_and_then_all():
    costliest, along, _ = long_report(25, 20).plot().axes
    assert bars(costliest)[0] == pytest.approx([2e-5 * rank for rank in range(500, 480, -1)])
    assert along.get_xlim() == (0.5, 500.5)
    assert len(bars(long_report().plot(top=3).axes[0])[0]) == 3


def test_compare_draws_each_model():
    energy, latency, _ = plot([report({"a": 10**12}), report({"a": 10**11}, model="b")], compare=True).axes
    assert bars(energy)[0] == pytest.approx([2, 0.2])
    assert bars(latency) == [pytest.approx([1000, 100])]


def test_targets_are_drawn_with_their_bands():
    targets = [report({"a": 10**power}, hardware=f"t{power}") for power in (9, 8, 7, 6)]
    targets[0] = replace(targets[0], latency_estimate=Estimate(0.5, 2.0, 0.1), fits=False)
    latency = plot(targets).axes[-1]
    assert latency.get_yticklabels()[-1].get_text() == "t9 (ops only) †"
    assert latency.collections[1].get_segments()[0].tolist() == [[0.5, 3], [2.0, 3]]


def test_a_scatter_joins_its_front_and_text_formats_skip_it():
    points = [Point(3, 1, "$c$"), Point(1, 3, "a"), Point(3, 3, "beaten")]
    chart = Scatter("Trade", Axis("x"), Axis("y"), [Series("_one", points)], front=points[:2])
    (line,) = plots.figure([chart]).axes[0].lines
    assert line.get_xydata().tolist() == [[1, 3], [3, 1]]
    assert {"$c$", "a", "beaten", "_one", "Pareto front"} <= set(texts(plots.write([chart], "svg")))
    assert markdown.write([Heading("Only"), chart]) == "## Only\n"


def test_points_that_nearly_coincide_get_distinct_ticks():
    points = [Point(0.03801, 260_000), Point(0.03802, 260_000)]
    (axes,) = plots.figure([Scatter("Close", Axis("x", "J"), Axis("y", "B"), [Series("all", points)])]).axes
    for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
        assert len({label.get_text() for label in labels}) == len(labels) >= 4


@pytest.mark.parametrize("name", [AWKWARD, "$x$", r"\$x$ $\bad{$", "</script>"])
def test_names_stay_text(name):
    with matplotlib.rc_context({"text.usetex": True}):
        found = texts(render([awkward_report(name)], "svg"))
    assert name in found
    assert f"{name} on chip: {name}" in found
    awkward_report(name).plot().savefig(io.BytesIO())


@pytest.mark.filterwarnings("error")
def test_what_the_font_lacks_is_spelt_out():
    assert r"\u5c42\x1b" in texts(render([awkward_report("层\x1b")], "svg"))


def test_an_image_carries_the_warnings():
    doubtful = report(uncounted=[Uncounted("mystery", "stem", 2)], cautions=("It is too big.",))
    found = texts(render([doubtful], "svg"))
    assert "UNCOUNTED: the totals leave out mystery (2 calls in stem)" in found
    assert "Caution: It is too big." in found


@pytest.mark.parametrize(("format", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_a_saved_report_gives_the_same_image_in_another_process(format, start, tmp_path):
    (tmp_path / "net.json").write_text(render([report()], "json"))
    command = [sys.executable, "-m", "energy_profiler", "net.json", "-o", f"plot.{format}"]
    subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"SOURCE_DATE_EPOCH": "1"})
    image = (tmp_path / f"plot.{format}").read_bytes()
    assert image.startswith(start)
    assert image == render([report(model="net.json")], format)


def test_plotting_leaves_no_state():
    before = dict(dict.items(matplotlib.rcParams))
    figure = report().plot()
    assert figure.canvas.manager is None
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert dict(dict.items(matplotlib.rcParams)) == before


@pytest.mark.parametrize("format", IMAGES)
def test_a_result_with_no_chart_says_so(format, tmp_path):
    with pytest.raises(ProfileError, match="no chart"):
        Destination(str(tmp_path / f"check.{format}"), None, [], tests=True)
    with pytest.raises(ProfileError, match="no chart"):
        plots.write([Heading("Nothing")], format)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_binary_output_to_a_terminal_is_refused_before_the_model_is_opened():
    controller, terminal = os.openpty()
    with os.fdopen(controller, "rb"), os.fdopen(terminal, "wb") as screen:
        command = [sys.executable, "-m", "energy_profiler", "missing.pt", "--format", "png"]
        done = subprocess.run(command, stdout=screen, stderr=subprocess.PIPE, text=True)
        with pytest.raises(ProfileError, match="binary"):
            Destination(os.ttyname(terminal), "pdf", [])
    assert done.returncode == 2
    assert "add -o plot.png" in done.stderr
