"""The converted-model cases: our own fixtures, and the shared corpus where it exists."""

import json

import pytest
import torch

import torchgat
from tests.paths import CORPUS, FIXTURES


def fixture_cases():
    return {path.parent: json.loads(path.read_text()) for path in sorted(FIXTURES.glob("tfgnn/*/case.json"))}


def corpus_cases(pattern):
    return {path.parent: json.loads(path.read_text()) for path in sorted(CORPUS.glob(f"{pattern}/case.json"))}


def case(folder, *values):
    return pytest.param(folder, *values, id="-".join([folder.name, *(v for v in values if isinstance(v, str))]))


def assert_matches(model, folder, atol=1e-5):
    outputs = torchgat.predict(model, torchgat.load_graph(folder / "graph.npz"))
    assert_outputs(outputs, folder, atol)
    return outputs


def assert_outputs(outputs, folder, atol):
    expected = torchgat.load_graph(folder / "expected.npz")
    torch.testing.assert_close(
        {key: outputs[key] for key in expected}, expected, atol=atol, rtol=1e-6, check_dtype=False
    )
