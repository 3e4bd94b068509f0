"""`--data.task links`."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import torch

import torchgat
from tests.train.pairs import clubs, fit, shop
from tests.train.runs import BEST, LAST, command, table, weights
from torchgat.data.graphs import edge_index
from torchgat.data.links import NonLinks
from torchgat.errors import InputError
from torchgat.train import new_links
from torchgat.train.batches import Share
from torchgat.train.config import ModelConfig
from torchgat.train.link_objective import LinkObjective
from torchgat.train.pair_scorer import scorer_of
from torchgat.train.start import Start

LINKS = {"task": "links"}


@pytest.fixture(scope="module")
def run():
    return fit(clubs() | LINKS | {"undirected": True, "val_fraction": 0.1}, epochs=15)


def task_of(data, **flags):
    return torchgat.GraphDataModule(**data, **LINKS, **flags).task


def joined(graphs, ends, index):
    """The pairs of `index` by their ids, whichever way round."""
    names = ([(end, name) for name in graphs.ids[end][rows.numpy()]] for end, rows in zip(ends, index, strict=True))
    return {frozenset(pair) for pair in zip(*names, strict=True)}


def messages(graphs):
    return set().union(*(joined(graphs, ends, edge_index(graphs, piece)) for piece, ends in graphs.ends.items()))


def steps(task, split, seed=0, share=None):
    batches = task.batches(split, is_fitting=True, share=share or Share())
    if split == "train":
        batches.shuffle(seed)
    return [batch.part for batch in batches]


def with_repeats():
    """Some friendships are also listed backwards, some twice, and one person has a loop."""
    data = clubs()
    source, target = data["edges"]["source"], data["edges"]["target"]
    edges = {
        "source": [*source, *target[::2], *source[::3], "p0"],
        "target": [*target, *source[::2], *target[::3], "p0"],
    }
    return data | {"edges": edges}


def with_own_splits():
    data = with_repeats()
    split = np.random.default_rng(0).choice(["train", "train", "train", "val", "test"], len(data["edges"]["source"]))
    return data | {"edges": data["edges"] | {"split": split}}


def with_reversed_set():
    data = shop()
    buys = data["edges"]["buys"]
    sold = buys | {"source": "item", "target": "user", "source_set": "item", "target_set": "user"}
    return data | {"edges": {"buys": buys, "sold": sold}, "label": "buys"}


@pytest.mark.parametrize(
    ("make", "flags"),
    [
        (with_repeats, {}),
        (with_repeats, {"undirected": False, "add_self_loops": True}),
        (with_repeats, {"fan_out": [-1, -1], "batch_size": 50}),
        (with_own_splits, {}),
        (with_reversed_set, {}),
        (with_reversed_set, {"fan_out": [5, 5], "batch_size": 50}),
    ],
)
def test_no_target_or_held_out_link_carries_messages(make, flags):
    task = task_of(make(), **flags)
    ends = task.pairs.ends
    links = {
        split: joined(task.graphs, ends, task.pairs.index[:, task.split(split)]) for split in ("train", "val", "test")
    }
    held_out, every = links["val"] | links["test"], joined(task.graphs, ends, task.pairs.index)
    assert not links["train"] & held_out

    targets_by_epoch = []
    for split, seed in (("train", 1), ("train", 2), ("val", 0), ("test", 0)):
        targets_by_epoch.append(set())
        for part in steps(task, split, seed):
            index = part.pairs.index.view(2, part.num_rows, -1)
            targets, rivals = (
                joined(part.graphs, ends, index[:, :, 0]),
                joined(part.graphs, ends, index[:, :, 1:].flatten(1)),
            )
            seen = messages(part.graphs)
            assert targets <= links[split]
            assert seen & links["train"]
            assert not seen & (targets | held_out)
            assert not rivals & (links["train"] if split == "train" else every)
            targets_by_epoch[-1] |= targets
    assert targets_by_epoch[0] != targets_by_epoch[1]
    assert targets_by_epoch[2:] == [links["val"], links["test"]]


@pytest.mark.parametrize("written", [lambda day: day - 50.5, lambda day: str(date(2024, 1, 1) + timedelta(int(day)))])
def test_a_time_column_holds_out_the_latest_links(written):
    data = with_repeats()
    days = np.random.default_rng(0).permutation(len(data["edges"]["source"]))
    data["edges"]["when"] = [written(day) for day in days]
    task = task_of(data, columns={"time": "when"}, val_fraction=0.2)
    train, val, test = (days[task.split(split).numpy()] for split in ("train", "val", "test"))
    assert train.max() < val.min() <= val.max() < test.min()
    assert len(train) + len(val) + len(test) == len(clubs()["edges"]["source"])  # Each link once, when it began.
    assert not task.graphs.features("edges/edges")
    kept = task.edges_without(torch.arange(0))["edges/edges"]
    assert kept.tolist() == (days <= train.max()).tolist()


def test_cuts_in_time_move_on_with_newer_edges_and_never_back():
    def until(day):
        edges = {name: column[:day] for name, column in clubs()["edges"].items()}
        return {"nodes": clubs()["nodes"], "edges": edges | {"day": list(range(day))}}

    model = fit(until(100) | LINKS | {"columns": {"time": "day"}}).model
    for day, sizes in ((100, [85, 5, 10]), (200, [170, 10, 20]), (95, [85, 5, 5])):
        task = torchgat.GraphDataModule(**until(day), model=model).task
        assert [len(task.split(split)) for split in ("train", "val", "test")] == sizes


def test_a_time_that_is_used_as_a_feature_is_warned_of():
    data = clubs()
    data["edges"]["Timestamp"] = [day % 50 for day in range(len(data["edges"]["source"]))]
    with pytest.warns(UserWarning, match="Timestamp.* split at random.*name it as time"):
        task_of(data)


def test_with_conv_gat_users_and_items_are_joined_by_gatv2():
    with pytest.warns(UserWarning, match="gat cannot join two node sets"):
        model = fit(shop() | LINKS, model={"conv": "gat"}).model
    assert {type(part).__name__ for part in model.modules()} & {"GATConv", "GATv2Conv"} == {"GATv2Conv"}


def test_splits_follow_the_fractions_and_not_the_order_of_rows():
    data = clubs()
    count = len(data["edges"]["source"])
    task = task_of(data, val_fraction=0.25, test_fraction=0)
    assert [len(rows) for rows in task.data.splits.rows.values()] == [count - round(count / 4), round(count / 4), 0]
    turned = {"source": data["edges"]["target"][::-1], "target": data["edges"]["source"][::-1]}
    other = task_of(data | {"edges": turned}, val_fraction=0.25, test_fraction=0)
    assert sorted((count - 1 - other.split("val")).tolist()) == task.split("val").tolist()


def test_unlinked_pairs_are_drawn_evenly_also_from_a_dense_graph():
    graphs = task_of({"edges": {"source": [0, 0, 0, 1], "target": [1, 2, 3, 2]}}).graphs
    non_links = NonLinks(graphs, ("nodes/nodes", "nodes/nodes"), torch.tensor([[0, 0, 0, 1], [1, 2, 3, 2]]))
    assert non_links.anywhere(np.arange(4)).T.tolist() == [[1, 3], [2, 3], [3, 1], [3, 2]]
    drawn = non_links.from_sources(torch.tensor([3, 0]), np.array([[0, 1], [0, 1]]))
    assert drawn.permute(1, 2, 0).tolist() == [[[3, 1], [3, 2]], [[1, 3], [2, 3]]]


def test_metrics_of_a_case_checked_by_hand():
    objective = LinkObjective(["link"])
    scores = torch.tensor([[2.0, 0.0, 1.0, 1.0], [-1.0, 1.0, 0.0, -1.0]])  # Ranks 1, and 2.5 with a tie.
    compared, found = objective.compared_by_metric(scores, torch.ones(2)), {}
    for name, metric in objective.metrics().items():
        found[name] = float(metric(*compared[name]))
    expected = {"auroc": 0.5, "average_precision": 0.75, "mrr": 0.7, "recall_at_1": 0.5}
    assert found == pytest.approx(expected | {"recall_at_10": 1, "recall_at_20": 1})


def test_it_learns_and_scores_pairs_in_order(run):
    assert run.test()["test_auroc"] > 0.8
    assert "val_mrr" in run.metrics
    assert "train_mrr" not in run.metrics
    pairs = {"source": ["p9", "p2", "p1", "p9"], "target": ["p1", "p1", "p9", "p1"]}
    found = torchgat.predict_table(run.model, clubs() | {"pairs": pairs}).to_pydict()
    probability = found.pop("probability")
    assert found == pairs
    assert probability[0] == probability[3] == pytest.approx(probability[2])
    assert probability[0] > 0.5 > probability[1]
    inputs = torchgat.prepare(run.model, data=clubs() | {"pairs": pairs})
    assert inputs["pairs"].tolist() == [[9, 2, 1, 9], [1, 1, 9, 1]]
    assert run.model(**inputs).sigmoid()[:, 0].tolist() == pytest.approx(probability, abs=1e-6)


def test_top_k_are_the_best_of_all_unlinked_pairs(run, monkeypatch):
    monkeypatch.setattr(new_links, "_SCORES_AT_A_TIME", 7 * 60)
    data = clubs()
    linked = set(zip(*data["edges"].values(), strict=True))
    ids = data["nodes"]["id"]
    free = [(a, b) for a in ids for b in ids if a != b and not {(a, b), (b, a)} & linked]
    every = torchgat.predict_table(
        run.model, data | {"pairs": dict(zip(("source", "target"), zip(*free, strict=True), strict=True))}
    )
    scores = dict(zip(free, every["probability"].to_pylist(), strict=True))

    best = torchgat.predict_table(run.model, data, top_k=3).to_pylist()
    assert [(row["source"], row["rank"]) for row in best] == [(a, rank) for a in ids for rank in (1, 2, 3)]
    for row in best:
        ranked = sorted((score for (a, _), score in scores.items() if a == row["source"]), reverse=True)
        assert row["probability"] == pytest.approx(ranked[row["rank"] - 1], abs=1e-5)
        assert row["probability"] == pytest.approx(scores[row["source"], row["target"]], abs=1e-5)
    assert len(torchgat.predict_table(run.model, data, top_k=1000)) == len(free)
    few = torchgat.predict_table(run.model, data | {"ids": ["p7", "p2"]}, top_k=3)
    assert few["target"].to_pylist() == [row["target"] for row in best[21:24] + best[6:9]]

    vectors = torchgat.predict_table(run.model, data, embeddings=True).drop_columns(["id", "end"])
    vectors = torch.tensor(np.stack(vectors.columns, 1))
    assert float((vectors[0] @ vectors[60 + 1]).sigmoid()) == pytest.approx(scores["p0", "p1"], abs=1e-5)


@pytest.mark.parametrize("flags", [{}, {"fan_out": [4, 4], "batch_size": 50}])
def test_users_are_recommended_items(flags):
    model = fit(shop() | LINKS | flags, epochs=6 if flags else 15).model
    best = torchgat.predict_table(model, shop() | flags, top_k=1)
    assert best["source"].to_pylist() == [str(user) for user in range(40)]
    users, items = (np.array(best[end].to_pylist(), int) for end in ("source", "target"))
    assert (users % 2 == items % 2).mean() > 0.9
    for pairs in ({"user": users, "item": items}, {"source": users, "target": items}):
        again = torchgat.predict_table(model, shop() | {"pairs": pairs})
        assert again["probability"].to_pylist() == pytest.approx(best["probability"].to_pylist(), abs=1e-5)


def test_users_and_items_without_features_are_learned_by_id():
    run = fit({"edges": shop()["edges"], "val_fraction": 0.15} | LINKS, epochs=30, model={"num_heads": 8})
    assert run.metrics["val_auroc"] > 0.75


@pytest.mark.parametrize("make", [clubs, shop])
def test_a_sample_of_all_neighbours_gives_the_whole_graphs_scores_and_gradients(make):
    whole, sampled = (task_of(make(), batch_size=2, **flags) for flags in ({}, {"fan_out": [-1, -1]}))
    model = Start().model_for(sampled, ModelConfig(num_heads=1)).eval()
    found = []
    for task in (whole, sampled):
        scores = scorer_of(task, model, "the model").scores(steps(task, "train", seed=1)[0])
        found.append((scores, torch.autograd.grad(scores.square().sum(), list(model.parameters()))))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_an_edge_table_alone_through_the_commands():
    pyarrow.csv.write_csv(pa.table(clubs()["edges"]), "edges.csv")
    pyarrow.csv.write_csv(pa.table({"source": ["p0", "stranger"], "target": ["p4", "p0"]}), "pairs.csv")
    flags = "--data.edges edges.csv --data.task links --model.num_heads 2"
    command(f"fit {flags} --trainer.max_epochs 2")
    command(f"fit --ckpt_path {LAST} --trainer.max_epochs 4")
    command(f"fit {flags} --trainer.max_epochs 4 --trainer.default_root_dir whole")
    torch.testing.assert_close(weights(LAST), weights("whole/version_0/last.ckpt"))

    assert "test_recall_at_10" in command(f"test --ckpt_path {BEST}")
    command(f"predict --ckpt_path {BEST} --data.pairs pairs.csv")
    assert [list(row) for row in table("predictions.csv")] == [["source", "target", "probability"]] * 2
    command(f"predict --ckpt_path {BEST} --top_k 2")
    assert len(table("predictions.csv")) == 120


def test_the_notes_say_how_links_were_split_and_validated(capsys):
    edges = clubs()["edges"]
    pyarrow.csv.write_csv(pa.table(edges | {"day": range(len(edges["source"]))}), "edges.csv")
    flags = "--data.task links --data.columns '{time: day}' --data.fan_out [2,2] --model.num_heads 2"
    fitted = command(f"fit --data.edges edges.csv {flags} --trainer.max_epochs 1")
    assert command(f"validate --ckpt_path {BEST}")["val_loss"] == pytest.approx(fitted["val_loss"])
    notes = capsys.readouterr().err
    assert "labels were chosen by time" in notes and "may give other scores" not in notes


def test_it_is_stored_and_exported(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    inputs = torchgat.prepare(run.model, data=clubs() | {"pairs": {"source": ["p0"], "target": ["p1"]}})
    expected = torchgat.predict(run.model, inputs)["output"]
    torchgat.save(run.model, "m.safetensors")
    torchgat.export_torchscript(torchgat.load("m.safetensors"), "m.pt")
    torch.testing.assert_close(torch.jit.load("m.pt")(**inputs), expected)
    torchgat.export_onnx(run.model, "m.onnx")
    (found,) = onnxruntime.InferenceSession("m.onnx").run(None, {key: value.numpy() for key, value in inputs.items()})
    torch.testing.assert_close(torch.from_numpy(found), expected, atol=1e-4, rtol=1e-4)


def test_refusals(run):
    with pytest.raises(InputError, match=r"give one of these: data.pairs"):
        torchgat.predict_table(run.model, clubs())
    with pytest.raises(InputError, match="row 2, column 'target': 'nobody' is not a node"):
        torchgat.predict_table(run.model, clubs() | {"pairs": {"source": ["p0", "p0"], "target": ["p1", "nobody"]}})
    with pytest.raises(InputError, match="top_k"):
        torchgat.predict_table(run.model, clubs(), top_k=0)
    with pytest.raises(InputError, match=r"names the edge set to predict.*buys, sold"):
        task_of(with_reversed_set() | {"label": None})
    with pytest.raises(InputError, match=r"data.pairs: is for predict"):
        task_of(clubs(), pairs=clubs()["edges"])
    with pytest.raises(InputError, match="every pair of nodes is linked"):
        steps(task_of({"edges": {"source": [0, 0, 1], "target": [1, 2, 2]}}), "train")
    with pytest.raises(InputError, match=r"row 2, column 'when'.*2024-05-31"):
        task_of(
            {"edges": {"source": [0, 1], "target": [1, 2], "when": ["2024-01-01", "May"]}}, columns={"time": "when"}
        )
