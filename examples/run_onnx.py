"""Runs an exported model with onnxruntime alone.

python examples/run_onnx.py model.onnx graph.npz
"""

import json
import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
with np.load(sys.argv[2]) as graph:
    inputs = {name: graph[name].astype(spec["dtype"]) for name, spec in json.loads(metadata["inputs"]).items()}

scores = session.run(None, inputs)[0]
labels = json.loads(metadata.get("labels", "null")) or range(scores.shape[1])
for row, best in enumerate(scores.argmax(1)):
    print(row, labels[best], f"{scores[row, best]:.6f}")
