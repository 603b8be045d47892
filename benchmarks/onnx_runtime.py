"""A transformer after each of ONNX Runtime's tools: its MACs, and every tensor's shape against a real run.

    python benchmarks/onnx_runtime.py [MODEL.onnx]

The default is Xenova/all-MiniLM-L6-v2 from Hugging Face, at 128 tokens. Needs the onnxruntime extra.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx_nodes import read_with_shapes

import energy_profiler as ep

TOKENS = 128


def session(model, level="ORT_DISABLE_ALL", saved=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level, options.intra_op_num_threads = str(saved), 3, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def wrong_shapes(path, feeds):
    """How many tensors the file computes, and those whose shape is not the one that ONNX Runtime gives."""
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    results = zip(names, session(model).run(names, feeds), strict=True)
    real = {name: array.shape for name, array in results if isinstance(array, np.ndarray)}
    inputs = {name: array.shape for name, array in feeds.items()}
    _, ours = read_with_shapes(model, inputs, real, Path(path).with_suffix(".probed"))
    return len(real), {name: (got, real[name]) for name, got in zip(real, ours, strict=True) if got != real[name]}


def four_bits(source, target):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def dynamic(source, target):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def bert(source, target):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(target))


def saved(source, target):
    session(onnx.load(source), "ORT_ENABLE_ALL", target)


def main(source=None):
    from huggingface_hub import hf_hub_download

    logging.disable(logging.WARNING)
    source = Path(source or hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    feeds = {one.name: np.ones((1, TOKENS), "int64") for one in onnx.load(source).graph.input}
    failed = False
    for tools in ((), (four_bits,), (dynamic,), (bert,), (bert, dynamic), (dynamic, saved)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            path.write_bytes(source.read_bytes())
            for tool in tools:
                tool(path, path := path.with_stem(tool.__name__))
            report = ep.profile(path, [f"{name}=1x{TOKENS}" for name in feeds])
            count, wrong = wrong_shapes(path, feeds)
            print(
                f"{' + '.join(tool.__name__ for tool in tools) or 'as exported':16} {report.totals.macs:,} MACs, "
                f"{report.totals.params:,} parameters, {report.totals.flash_bytes:,} B of flash in a file of "
                f"{path.stat().st_size:,}; {len(report.uncounted)} uncounted; {len(wrong)} of {count} shapes wrong",
                *list(wrong.items())[:3],
            )
            failed |= bool(wrong or report.uncounted)
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
