import subprocess
import sys

import pytest
import torch

import torchgat
from tests.export.graphs import awkward_graphs
from tests.paths import FIXTURES

RUN_WITHOUT_TORCHGAT = """
import sys, torch
sys.modules["torchgat"] = None
model = torch.jit.load("m.pt")
torch.save({kind: model(**graph) for kind, graph in torch.load("graphs.pt").items()}, "outputs.pt")
"""


def test_weights_of_nan_are_refused(tmp_path):
    model = torchgat.nn.GAT(4, 2)
    torch.nn.init.constant_(model.layers[0].conv.attention, torch.nan)
    with pytest.raises(torchgat.TorchGATError, match="attention holds NaN"):
        torchgat.export_torchscript(model, tmp_path / "m.pt")


def test_a_converted_model_scripts_once_pyg_has_patched_torch():
    import torch_geometric  # noqa: F401

    model = torchgat.from_tf(FIXTURES / "tfgnn/updates/config_only")
    graph = torchgat.load_graph(FIXTURES / "tfgnn/updates/graph.npz")
    torch.testing.assert_close(torch.jit.script(model)(graph), model(graph))


def test_the_file_runs_in_a_process_without_torchgat(tmp_path, without_kernels):
    """The file holds the reference's ops. On large logits the kernels round otherwise, in a way that varies by CPU."""
    model, graphs = torchgat.from_tf(FIXTURES / "tfgnn/two-layers/keras").train(), awkward_graphs(4)
    torchgat.export_torchscript(model, tmp_path / "m.pt")
    torch.save(graphs, tmp_path / "graphs.pt")
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_TORCHGAT], cwd=tmp_path, check=True)
    expected = {kind: torchgat.predict(model, graph)["output"] for kind, graph in graphs.items()}
    torch.testing.assert_close(torch.load(tmp_path / "outputs.pt"), expected)


def test_attention_weights(tmp_path):
    model = torchgat.nn.GAT(4, 3, num_layers=1, add_self_loops=True)
    torchgat.export_torchscript(model, tmp_path / "m.pt", attention=True)
    loaded = torch.jit.load(tmp_path / "m.pt")
    for graph in awkward_graphs(4).values():
        edge_index, weights = model.attention_weights(**graph)["layers.0.conv"]
        expected = {"output": model(**graph)}
        expected |= {"attention/layers.0.conv/edge_index": edge_index, "attention/layers.0.conv/weights": weights}
        torch.testing.assert_close(loaded(**graph), expected, rtol=1e-4, atol=1e-4)
