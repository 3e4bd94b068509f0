"""What the model that `fit` builds by default can learn, and how its options are filled in."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import torchgat
from tests.train.runs import command, stars
from torchgat.errors import InputError
from torchgat.models.architecture import Architecture
from torchgat.models.recipes import recipe_of
from torchgat.train.configs import find_config


def fit(data, epochs=15, **model):
    model = {"num_layers": 1, "num_heads": 2, "learning_rate": 0.05} | model
    trainer = {"max_epochs": epochs, "enable_checkpointing": False, "enable_progress_bar": False}
    return torchgat.fit(data=data, model=model, trainer=trainer)


def stored_config(version):
    return yaml.safe_load(Path(f"lightning_logs/version_{version}/config.yaml").read_text())


def hubs_and_leaves(**features):
    """Ten hubs with three leaves each."""
    nodes = {"id": [f"n{row}" for row in range(40)], "label": ["hub"] * 10 + ["leaf"] * 30, **features}
    edges = {"source": [f"n{row % 10}" for row in range(30)], "target": nodes["id"][10:]}
    return {"nodes": nodes, "edges": edges, "undirected": True}


@pytest.mark.parametrize(("num_edges", "num_layers"), [(2000, 1), (1, 2)])
def test_a_nodes_own_features_count_with_many_neighbours_or_none(num_edges, num_layers):
    rng = np.random.default_rng(0)
    x = rng.choice(np.float32([-1, 1]), (100, 1))
    np.savez("g.npz", x=x, edge_index=rng.integers(100, size=(2, num_edges)), y=(x[:, 0] > 0).astype(int))
    assert fit({"npz": "g.npz"}, num_layers=num_layers).metrics["val_accuracy"] == 1


@pytest.mark.filterwarnings("ignore:.*nothing to learn from")
def test_the_model_counts_edges_and_takes_the_features_as_they_are():
    run = fit(hubs_and_leaves(size=[1] * 40))
    assert run.metrics["val_auroc"] == 1
    assert torchgat.prepare(run.model, data=hubs_and_leaves(size=[1] * 40))["x"].shape == (40, 1)


def test_an_x_of_no_width_is_no_features():
    leaves = np.arange(20, 60)
    edge_index = np.stack([leaves, leaves % 20])
    np.savez("g.npz", x=np.zeros((60, 0), np.float32), edge_index=edge_index, y=(np.arange(60) < 20).astype(int))
    run = fit({"npz": "g.npz"}, count_edges=False)
    assert run.metrics["val_auroc"] == 1
    assert recipe_of(run.model).edits.ids


def test_nodes_without_features_get_degrees_and_ids():
    run = fit(hubs_and_leaves(), count_edges=False)
    assert run.metrics["val_auroc"] == 1
    torchgat.save(run.model, "m.safetensors")

    new = {"nodes": {"id": ["n12", "x", "n0", "y"]}, "edges": {"source": ["n0", "n0"], "target": ["x", "y"]}}
    with pytest.warns(UserWarning, match="2 ids that training did not, such as 'x'; they share one"):
        inputs = torchgat.prepare("m.safetensors", data=new)
        table = torchgat.predict_table("m.safetensors", new)
    assert inputs["nodes/nodes/id"].tolist() == [13, 0, 1, 0]
    np.testing.assert_allclose(inputs["nodes/nodes/x"][:, -1], np.log([1, 2, 3, 2]), rtol=1e-6)
    probabilities = torchgat.predict(run.model, inputs)["output"].softmax(1)
    np.testing.assert_allclose(table["probability_hub"], probabilities[:, 0], atol=1e-6)


def test_ids_tell_apart_communities_that_look_alike():
    """Two cliques of one size."""
    clique = np.argwhere(~np.eye(15, dtype=bool)).T
    np.savez("g.npz", x=np.ones((30, 1), "f"), edge_index=np.hstack([clique, clique + 15]), y=np.arange(30) // 15)
    assert fit({"npz": "g.npz", "embed_ids": "all"}).metrics["val_accuracy"] == 1
    with pytest.raises(InputError, match=r"data.embed_ids: needs model.preset standard"):
        fit({"npz": "g.npz", "embed_ids": "all"}, preset="plain")


@pytest.mark.parametrize("preset", ["standard", "plain"])
def test_the_layer_of_2018_uses_edge_weights(preset):
    graph = {key: torch.from_numpy(value) for key, value in stars(10).items() if key != "batch"}
    weights = torch.rand(2, graph["edge_index"].size(1), 1, generator=torch.Generator().manual_seed(0))
    np.savez("g.npz", **graph, edge_attr=weights[0])
    model = fit({"npz": "g.npz"}, 1, conv="gat", preset=preset).model
    first, second = (model(graph["x"], graph["edge_index"], each) for each in weights)
    assert not torch.allclose(first, second)


@pytest.mark.parametrize(
    ("given", "hops", "expected"),
    [
        ({}, None, ("standard", 3, "relu", True)),
        ({}, 2, ("standard", 2, "relu", False)),
        ({"activation": None, "num_layers": 4}, 2, ("standard", 4, None, False)),
        ({"preset": "plain"}, 3, ("plain", 2, "elu", False)),
        ({"out_heads": 1}, None, ("plain", 2, "elu", False)),
        ({"preset": "standard", "conv_options": {}}, None, ("standard", 3, "relu", True)),
    ],
)
def test_open_options_are_the_presets(given, hops, expected):
    filled = Architecture(**given).filled(hops)
    assert (filled.preset, filled.num_layers, filled.activation, filled.count_edges) == expected


def test_the_deep_config_takes_any_data_and_a_run_states_its_architecture():
    assert "data" not in yaml.safe_load(find_config("deep").read_text())
    np.savez("g.npz", **stars(10, "regression", "graph"))
    command("fit -c deep --data.npz g.npz --model.num_layers 3 --trainer.max_epochs 1")
    stored = stored_config(0)["model"]
    assert (stored["preset"], stored["count_edges"], stored["add_self_loops"]) == ("standard", True, False)


def test_all_folds_in_one_run():
    run = fit(hubs_and_leaves(size=list(range(40))) | {"folds": 3, "split_index": "all"}, 1)
    assert [recipe_of(each.model).splits.options.split_index for each in run.splits] == [0, 1, 2]
    losses = [each.metrics["val_loss"] for each in run.splits]
    assert (run.metrics["val_loss"], run.metrics["val_loss_std"]) == pytest.approx(
        (np.mean(losses), np.std(losses, ddof=1))
    )
    assert run.test()["test_loss"] == pytest.approx(np.mean([each.test()["test_loss"] for each in run.splits]))


def test_all_of_the_datas_own_splits_in_one_command(capsys):
    graph = stars(12, level="graph")
    np.savez("g.npz", **graph)
    with pytest.raises(InputError, match=r"all needs data.folds"):
        command("fit --data.npz g.npz --data.split_index all")
    turns = (np.arange(12)[:, None] + np.arange(2)) % 3
    np.savez("g.npz", **graph, train_mask=turns == 0, val_mask=turns == 1, test_mask=turns == 2)
    scores = command("fit --data.npz g.npz --data.split_index all --model.num_layers 1 --trainer.max_epochs 1")
    printed = capsys.readouterr().out
    assert f"{scores['val_loss']:.4f} ± {scores['val_loss_std']:.4f}" in printed and "test_accuracy" in printed
    assert stored_config(1)["data"]["split_index"] == 1
