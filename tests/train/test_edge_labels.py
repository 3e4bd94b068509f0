"""Labels on edges."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch_geometric.datasets
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.transforms import ToUndirected

import torchgat
from tests.data.test_records import framed
from tests.train.pairs import fit, payments
from tests.train.runs import stars
from torchgat.errors import InputError, UnsupportedError
from torchgat.tfio.schema import message_class
from torchgat.train.batches import Share


def test_classes_from_the_edges_own_columns_and_its_nodes():
    nodes, edges, labels = payments()
    run = fit({"nodes": nodes, "edges": edges | {"label": labels["verdict"]}}, epochs=25)
    assert run.test()["test_accuracy"] == 1
    found = torchgat.predict_table(run.model, {"nodes": nodes, "edges": edges}).to_pydict()
    assert list(found) == ["source", "target", "prediction", "probability_fine", "probability_fraud"]
    assert found["source"] == list(map(str, edges["source"]))
    assert found["prediction"] == labels["verdict"].tolist()

    new = {"source": [0, 0, 1], "target": [7, 7, 7], "amount": [900, 5, 900]}
    found = torchgat.predict_table(run.model, {"nodes": nodes, "edges": edges, "pairs": new})
    assert found["prediction"].to_pylist() == ["fraud", "fine", "fine"]
    inputs = torchgat.prepare(run.model, data={"nodes": nodes, "edges": edges, "pairs": new})
    assert inputs["edge_attr"].shape[1] == inputs["pair_attr"].shape[1] == 1  # The label is in neither.
    torchgat.export_torchscript(run.model, "m.pt")
    assert torch.jit.load("m.pt")(**inputs).softmax(1)[:, 1].tolist() == pytest.approx(
        found["probability_fraud"].to_pylist(), abs=1e-5
    )
    with pytest.raises(InputError, match="has no column 'amount'"):
        torchgat.predict_table(run.model, {"nodes": nodes, "edges": edges, "pairs": {"source": [0], "target": [1]}})
    with pytest.raises(InputError, match=r"top_k: .* was not trained with data.task links"):
        torchgat.predict_table(run.model, {"nodes": nodes, "edges": edges}, top_k=1)


def test_regression_on_samples():
    nodes, edges, labels = payments()
    data = {"nodes": nodes, "edges": edges | {"fee": labels["fee"]}, "label": "fee"}
    assert fit(data | {"fan_out": [2, 2], "batch_size": 64}, epochs=6).test()["test_mae"] < 5  # The mean is 25 off.


def test_arrays_of_many_graphs():
    arrays = stars(count=40)
    del arrays["y"]
    labels = (arrays["x"][arrays["edge_index"][0], 0] > 0).astype(np.int64)
    np.savez("g.npz", **arrays, edge_label=labels)
    run = fit({"npz": "g.npz", "batch_size": 8}, epochs=5)
    found = torchgat.predict_table(run.model, {"npz": "g.npz", "batch_size": 7}).to_pydict()
    assert found["prediction"] == labels.tolist()
    assert found["graph"] == arrays["batch"][arrays["edge_index"][0]].tolist()
    assert set(found["target"]) == {0}

    np.savez("g.npz", **arrays | {"edge_index": arrays["edge_index"][:, ::-1]}, edge_label=labels[::-1])
    with pytest.raises(InputError, match="must come graph by graph"):
        fit({"npz": "g.npz"})


@pytest.mark.parametrize("folds", [None, 4])
def test_the_edges_between_two_nodes_share_a_split(folds):
    nodes, edges, labels = payments()
    task = torchgat.GraphDataModule(nodes=nodes, edges=edges | {"label": labels["verdict"]}, folds=folds).task
    train, val, test = (
        set(map(frozenset, task.pairs.index[:, task.split(split)].T.tolist())) for split in ("train", "val", "test")
    )
    assert not (train & val or train & test or val & test)


def test_with_times_no_message_comes_from_a_later_split():
    nodes, edges, labels = payments(count=100)
    edges |= {"label": labels["verdict"], "day": np.arange(100)}
    task = torchgat.GraphDataModule(nodes=nodes, edges=edges, columns={"time": "day"}, undirected=False).task
    for split, start, stop in (("train", 0, 60), ("val", 60, 80), ("test", 80, 100)):
        (batch,) = task.batches(split, True, Share())
        assert batch.part.positions.tolist() == list(range(start, stop))
        assert batch.part.graphs.tensors["edges/edges/#source"].tolist() == edges["source"][:stop].tolist()


def test_a_label_of_the_nodes_goes_before_one_of_the_edges():
    nodes, edges, labels = payments()
    tables = {"nodes": nodes | {"label": nodes["age"]}, "edges": edges | {"label": labels["verdict"]}}
    assert torchgat.GraphDataModule(**tables).task.piece == "nodes/nodes"
    assert torchgat.GraphDataModule(**tables, label="edges/label").task.piece == "edges/edges"
    with pytest.warns(UserWarning, match="every edge counts as a link, whatever its label"):
        torchgat.GraphDataModule(**tables | {"nodes": nodes}, task="links")


def write_pair_records(readout):
    """Each record has three nodes and two labelled pairs, whose label says whether the target's value is positive."""
    rng = np.random.default_rng(0)
    sets = {"source": ("n", [0, 1]), "target": ("n", [1, 2])} if readout == "ends" else {"seed": ("_shadow/e", [0, 1])}
    label = 'features { key: "label" value { dtype: DT_INT64 } }'
    lines = [
        'node_sets { key: "n" value { features { key: "x" value { dtype: DT_FLOAT } } } }',
        'node_sets { key: "_shadow/e" value {} }',
        f'node_sets {{ key: "_readout" value {{ {label if readout else ""} }} }}',
        f'edge_sets {{ key: "e" value {{ source: "n" target: "n" {"" if readout else label} }} }}',
    ]
    shared = {"nodes/n.#size": [3], "nodes/_shadow/e.#size": [2], "nodes/_readout.#size": [2]}
    shared |= {"edges/e.#size": [2], "edges/e.#source": [0, 1], "edges/e.#target": [1, 2]}
    for name, (nodes, rows) in sets.items() if readout else ():
        lines.append(f'edge_sets {{ key: "_readout/{name}" value {{ source: "{nodes}" target: "_readout" }} }}')
        ends = {"#size": [2], "#source": rows[::-1], "#target": [1, 0]}
        shared |= {f"edges/_readout/{name}.{key}": values for key, values in ends.items()}
    Path("graph_schema.pbtxt").write_text("\n".join(lines))

    records, labels = [], []
    for x in rng.choice([-1.0, 1.0], (30, 3)).tolist():
        labels += [int(value > 0) for value in x[1:]]
        proto = message_class("Example")()
        own = {"nodes/n.x": x, "nodes/_readout.label" if readout else "edges/e.label": labels[-2:]}
        for name, values in (shared | own).items():
            feature = proto.features.feature.add(key=name.encode()).value
            (feature.float_list if name.endswith(".x") else feature.int64_list).value.extend(values)
        records.append(proto.SerializeToString())
    Path("pairs.tfrecord").write_bytes(framed(*records))
    return labels


@pytest.mark.parametrize("readout", ["ends", "edges", None])
def test_records_with_labels_on_readout_or_on_an_edge_set(readout):
    labels = write_pair_records(readout)
    run = fit({"records": "pairs.tfrecord", "batch_size": 6}, epochs=8, model={"num_layers": 1})
    found = torchgat.predict_table(run.model, {"records": "pairs.tfrecord"}).to_pydict()
    assert (found["source"], found["target"]) == ([0, 1] * 30, [1, 2] * 30)
    assert found["prediction"] == labels


def ratings(source, rating, copy, name="stars", count=36):
    """Each of 6 users rates 5 items, and from the 30th rating on a second time. `copy` is in a reversed set."""
    users, items, price = np.arange(count) % 6, np.arange(count) % 5, np.arange(count) % 7.0
    rates = {"source": users, "target": items, "rating": rating, "price": price}
    rated_by = {"source": items, "target": users, name: copy, "price": price}
    rated_by = {column: values[::-1] for column, values in rated_by.items()}
    ends = {"rates": ["user", "item"], "rated_by": ["item", "user"]}
    tables, arrays = {}, {"nodes/user/x": np.eye(6), "nodes/item/x": np.eye(5)}
    for edges, table in (("rates", rates), ("rated_by", rated_by)):
        tables[edges] = {"path": table, "source_set": ends[edges][0], "target_set": ends[edges][1]}
        for column, values in table.items():
            arrays[f"edges/{edges}/{'#' * (column in ('source', 'target'))}{column}"] = values
    if source == "tables":
        return {"nodes": {"user": {"id": np.arange(6)}, "item": {"id": np.arange(5)}}, "edges": tables}
    np.savez("g.npz", **arrays)
    return {"npz": "g.npz", "ends": ends}


RATING = np.random.default_rng(0).integers(0, 4, 36)


@pytest.mark.parametrize(("source", "name"), [("tables", "rating"), ("arrays", "stars")])
def test_a_reversed_set_does_not_give_the_label_away(source, name):
    with pytest.warns(UserWarning, match=f"left out edges/rated_by/{name},"):
        model = fit(ratings(source, RATING, RATING, name) | {"label": "rates/rating"}).model
    inputs, with_other_labels = (
        torchgat.prepare(model, data=ratings(source, each, each, name)) for each in (RATING, RATING[::-1])
    )
    assert inputs["edges/rated_by/edge_attr"].shape == (36, 1)
    torch.testing.assert_close(inputs, with_other_labels)


@pytest.mark.parametrize(
    ("source", "rating", "copy"),
    [
        ("tables", RATING, np.array(["poor", "fair", "good", "great"])[RATING]),
        ("tables", RATING + 0.5, np.where(np.arange(36) % 3, RATING / 5, np.nan)),
        ("tables", np.sin(np.arange(36)), np.exp(-np.sin(np.arange(36)))),
        ("arrays", RATING, np.eye(4)[RATING]),
        ("arrays", RATING, np.stack([np.arange(36), RATING], 1)),
    ],
    ids=["words", "scaled, with gaps", "another unit", "one-hot", "one column of several"],
)
def test_a_copy_of_the_label_is_known_in_another_guise(source, rating, copy):
    with pytest.warns(UserWarning, match="left out edges/rated_by/stars,"):
        data = torchgat.GraphDataModule(**ratings(source, rating, copy), label="rating")
    assert data.num_features["edges/rated_by/edge_attr"] == 1


@pytest.mark.parametrize("rating", [RATING, np.sin(np.arange(36))])
def test_a_feature_that_only_tells_something_of_the_label_stays(rating):
    related = rating + np.random.default_rng(1).standard_normal(36)
    data = torchgat.GraphDataModule(**ratings("tables", rating, related), label="rating")
    assert data.num_features["edges/rated_by/edge_attr"] == 2


def as_dataset(monkeypatch, graph):
    class Made(InMemoryDataset):
        def __init__(self):
            super().__init__()
            self.data, self.slices = self.collate([graph])

    monkeypatch.setattr(torch_geometric.datasets, "Made", Made, raising=False)
    return {"dataset": "Made"}


@pytest.mark.parametrize(
    ("attribute", "label"), [("edge_label", None), ("rating", "rating"), ("edge_attr", "edge_attr")]
)
def test_pyg_datasets_with_labels_on_edges(monkeypatch, attribute, label):
    graph = HeteroData(user={"x": torch.eye(6)}, item={"x": torch.eye(5)})
    edges = graph["user", "rates", "item"]
    edges.edge_index = torch.stack([torch.arange(30) % 6, torch.arange(30) % 5])
    edges[attribute] = torch.from_numpy(RATING[:30])
    edges.test_mask = torch.arange(30) >= 25
    data = as_dataset(monkeypatch, ToUndirected()(graph))
    with warnings.catch_warnings(action="ignore"):  # Of the reversed set's edge_attr.
        run = fit(data | {"label": label})
    task = torchgat.GraphDataModule(model=run.model, **data).task
    assert (task.piece, task.targets.tolist()) == ("edges/rates", RATING[:30].tolist())
    assert task.split("test").tolist() == [25, 26, 27, 28, 29]
    assert not [key for key in torchgat.prepare(run.model, data=data) if key.endswith("edge_attr")]


def test_pyg_labels_of_other_pairs_are_not_taken_for_those_of_the_edges(monkeypatch):
    index = torch.stack([torch.arange(8), torch.arange(1, 9)])
    graph = Data(torch.eye(9), index, edge_label=torch.arange(8) % 2, edge_label_index=index.flip(1))
    graph.test_mask = torch.arange(8) < 2
    data = as_dataset(monkeypatch, graph)
    with pytest.raises(UnsupportedError, match="is for the pairs of edge_label_index"):
        torchgat.GraphDataModule(**data, label="edge_label")
    assert torchgat.GraphDataModule(**data, task="links").task.split("test").tolist() == [0, 1]
