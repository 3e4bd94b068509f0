import numpy as np
import pytest
import torch

import torchgat
from tests.convert.test_gat2018 import GAT2018
from tests.models.test_rewrite import converted
from tests.paths import FIXTURES
from tests.train.runs import BEST, command
from torchgat.convert.api import convert
from torchgat.errors import InputError
from torchgat.models.interface import interface_of

pytestmark = pytest.mark.usefixtures("without_kernels")

QUIET = {"max_epochs": 3, "enable_progress_bar": False, "enable_checkpointing": False, "logger": False}


@pytest.fixture
def graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    arrays = {"x": rng.normal(size=(30, 5)).astype(np.float32), "edge_index": rng.integers(30, size=(2, 90))}
    np.savez("graph.npz", **arrays, y=np.arange(30) % 3)
    return arrays


def test_an_op_graph_trains_and_then_takes_a_graph(graph, capsys):
    original = converted("repeated_sums").model
    torchgat.save(original, "m.safetensors")
    command("fit --model.init_from m.safetensors --data.npz graph.npz --trainer.max_epochs 3")
    assert "pairs as reversed_pairs" in "".join(capsys.readouterr())
    trained = torchgat.load(BEST)
    assert not torch.equal(trained.kernel, original.kernel)
    assert trained(*map(torch.from_numpy, graph.values())).shape == (30, 3)
    assert "test_loss" in command(f"test --ckpt_path {BEST}")


def test_an_op_graph_that_checks_a_shape_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = FIXTURES / "libraries" / "spektral-subclassed"
    model = convert(folder / "savedmodel").model
    assert "EnsureShape" in model.code
    graph = np.load(folder / "graph.npz")
    np.savez("graph.npz", **graph, y=np.arange(graph["batch"].max() + 1) % 2)
    run = torchgat.fit(data={"npz": "graph.npz"}, model={"init_from": model, "new_head": True}, trainer=QUIET)
    assert run.metrics["train_loss"] > 0


def test_fit_says_how_to_map_the_inputs(graph):
    model = {"init_from": converted("not_by_receiver").model, "new_head": True}
    with pytest.raises(InputError, match=r"senders \(int32 \[\?\]\) can be: .*\n(.*\n)*Say .* --model.inputs"):
        torchgat.fit(data={"npz": "graph.npz"}, model=model, trainer=QUIET)


def test_a_graph_of_fixed_size_trains_with_stated_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("graph.npz", **np.load(GAT2018 / "sparse" / "graph.npz"), y=np.arange(9) % 3)
    model = convert(GAT2018 / "sparse", route="ops").model
    values = next(
        key for key, spec in interface_of(model).inputs.items() if spec.dtype == "float32" and len(spec.shape) == 1
    )
    run = torchgat.fit(data={"npz": "graph.npz"}, model={"init_from": model, "inputs": {values: "ones"}}, trainer=QUIET)
    assert interface_of(run.model).fixed_sizes == {"nodes": 9}
    assert run.metrics["train_loss"] > 0
