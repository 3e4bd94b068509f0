"""The runtimes that exported files are tested in."""

import sys

import onnx.reference
import onnxruntime
import torch

sys.modules["openvino_telemetry"] = None  # Or importing OpenVINO would report to its maker.
import openvino  # noqa: E402


def runtimes(path):
    """For each runtime, a function from inputs to the list of outputs. Those that can run on several threads do."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session, reference = onnxruntime.InferenceSession(path, options), onnx.reference.ReferenceEvaluator(str(path))
    compiled = openvino.Core().compile_model(
        path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 2}
    )
    runs = {
        "onnxruntime": lambda arrays: session.run(None, arrays),
        "reference": lambda arrays: reference.run(None, arrays),
        "openvino": lambda arrays: compiled(arrays).to_tuple(),
    }
    names = [declared.name for declared in session.get_inputs()]

    def on_tensors(run):
        return lambda graph: [torch.tensor(array) for array in run({name: graph[name].numpy() for name in names})]

    return {name: on_tensors(run) for name, run in runs.items()}
