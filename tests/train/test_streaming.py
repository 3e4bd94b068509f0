"""Records that are read as training goes give what the same records give in memory."""

import contextlib
import gzip
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet
import pytest
import torch

import torchgat
from tests.convert.test_serving import CASES, converted
from tests.data.test_records import framed
from tests.train.runs import command, one_graph
from tests.train.test_served import records_of
from torchgat import TorchGATError
from torchgat.data.sources import records
from torchgat.data.sources.records import stream, survey
from torchgat.functional.overrides import overriding
from torchgat.models.recipes import attach_recipe
from torchgat.tfio import record_index
from torchgat.tfio.schema import message_class
from torchgat.train.batches import Share
from torchgat.train.run import prediction_file

COUNT = 90
SCHEMA = """
node_sets { key: "n" value { features { key: "x" value { dtype: DT_FLOAT shape { dim { size: 2 } } } } } }
edge_sets { key: "e" value { source: "n" target: "n" } }
"""
ROOTS = {"root_set": "n", "label": "topic"}


@pytest.fixture(autouse=True)
def _without_kernels():
    with overriding(backend="reference"):
        yield


@contextlib.contextmanager
def streaming(chunk_bytes=1000):
    """However small the records are. To read them all at once is a failure."""
    with (
        mock.patch.object(records, "MOST_BYTES_HELD", 0),
        mock.patch.object(survey, "CHUNK_BYTES", chunk_bytes),
        mock.patch.object(stream, "CHUNK_BYTES", chunk_bytes),
        mock.patch.object(stream.RecordStream, "whole", side_effect=AssertionError("read whole")),
    ):
        yield


def example(number, graphs=1, ids=True, **changes):
    """The first 12 lack labels, and the class "late" comes only in the last."""
    rng = np.random.default_rng(number)
    sizes = rng.integers(2, 5, graphs)
    count, firsts = int(sizes.sum()), (sizes.cumsum() - sizes).tolist()
    features = {"nodes/n.#size": sizes.tolist(), "nodes/n.x": rng.standard_normal(2 * count).tolist()}
    features |= {"edges/e.#size": [1] * graphs, "edges/e.#source": firsts, "edges/e.#target": [n + 1 for n in firsts]}
    if ids:
        features["nodes/n.#id"] = [f"n{number}-{node}".encode() for node in range(count)]
    if number >= 12:
        features["nodes/n.topic"] = [b"late"] * count if number == COUNT - 1 else list(rng.choice([b"a", b"b"], count))
        features["context/score"] = rng.random(graphs).tolist()
    proto = message_class("Example")()
    for name, values in (features | changes).items():
        kind = {float: "float_list", int: "int64_list"}.get(type(values[0]), "bytes_list")
        getattr(proto.features.feature.add(key=name.encode()).value, kind).value.extend(values)
    return proto.SerializeToString()


def write_shards(pack=bytes, **options):
    """Of unequal sizes, and one of them empty."""
    Path("graph_schema.pbtxt").write_text(SCHEMA)
    for shard, numbers in enumerate(np.split(np.arange(COUNT), [7, 40, 40, 75])):
        Path(f"g-{shard:05}-of-00005").write_bytes(pack(framed(*(example(int(n), **options) for n in numbers))))
    return "g@5"


def task_of(**data):
    return torchgat.GraphDataModule(**data).task


def steps_of(task, split, seed=None, share=None):
    batches = task.batches(split, True, share or Share())
    if seed is not None:
        batches.shuffle(seed)
    steps = list(batches)
    assert len(steps) == len(batches)
    return steps


def assert_same_steps(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.part.graphs.tensors, theirs.part.graphs.tensors, rtol=0, atol=0)
        assert ours.part.rows.equal(theirs.part.rows) and ours.part.positions.equal(theirs.part.positions)
        assert ours.labels.equal(theirs.labels) and ours.weight == theirs.weight


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ({}, ROOTS | {"undirected": True, "add_self_loops": True}),
        ({"ids": False}, {"label": "topic", "folds": 4}),
        ({"graphs": 3}, {"label": "topic"}),
        ({"graphs": 2, "ids": False}, {"label": "score", "records": {"train": "g-0000[0-3]*", "test": "g-00004*"}}),
    ],
)
def test_the_recipe_the_steps_and_the_table_are_those_of_records_in_memory(options, data):
    data = {"records": write_shards(**options), "batch_size": 8} | data
    held = torchgat.GraphDataModule(**data)
    model = torchgat.GraphLightningModule(held, num_layers=1).model
    attach_recipe(model, held.task.data.training_recipe)
    one_by_one = data | {"batch_size": 1, "records": "g-0000[0-2]*"}
    expected = torchgat.predict_table(model, one_by_one)
    with streaming():
        task = task_of(**data)
        assert task.data.stream is not None and task.data.training_recipe == held.task.data.training_recipe
        for split, seed, share in (("train", 1, None), ("train", 2, Share(2, 3)), ("test", None, None)):
            assert_same_steps(steps_of(task, split, seed, share), steps_of(held.task, split, seed, share))
        assert torchgat.predict_table(model, one_by_one) == expected
        chosen = torchgat.predict_table(model, one_by_one | {"ids": [expected["id"][-1].as_py()]})
        assert chosen["id"][-1] == expected["id"][-1]


@pytest.mark.parametrize("folder", [case for case in CASES if case.name != "corners"], ids=lambda case: case.name)
def test_served_models(folder):
    model, data = converted(folder).model, {"records": records_of(folder), "batch_size": 2}
    expected = torchgat.predict_table(model, data)
    try:
        held = task_of(model=model, **data)
    except TorchGATError:  # Its labels cannot be made.
        held = None
    with streaming(chunk_bytes=1):
        assert torchgat.predict_table(model, data) == expected
        if held is not None and held.data.outline.labels is not None:
            task = task_of(model=model, **data)
            assert task.data.training_recipe.replace(census=None) == held.data.training_recipe.replace(census=None)
            assert task.targets.equal(held.targets)


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_processes_share_compressed_shards_and_hold_only_the_buffer(pack):
    data = {"records": write_shards(pack), "batch_size": 5, "shuffle_buffer": 12, **ROOTS}
    held = task_of(**data)
    with streaming():
        task = task_of(**data)
    rows = task.split("train")
    orders = []
    for seed in (0, 1, 0):
        with mock.patch.object(record_index, "iterate_records", wraps=record_index.iterate_records) as opened:
            shares = [steps_of(task, "train", seed, Share(rank, 3)) for rank in range(3)]
        # Three shards have labels, two shares begin within one, and a process may lack a share of the last step.
        assert opened.call_count <= 3 + 2 + 1
        assert len({len(steps) for steps in shares}) == 1
        orders.append(torch.cat([step.part.positions for steps in shares for step in steps]))
        assert orders[-1].sort().values.equal(rows)
        for step in shares[2][:-1]:
            expected = held.some_graphs(rows).cut(torch.searchsorted(rows, step.part.positions), 0)
            torch.testing.assert_close(step.part.graphs.tensors, expected.graphs.tensors)
    assert orders[0].equal(orders[2]) and not orders[0].equal(orders[1])

    order = torch.cat([step.part.positions for step in steps_of(task, "train", 3)]).numpy()
    files = task.data.stream.index.files_of(order)
    assert len(set(files[:10])) > 1 and (np.diff(order[files == 1]) < 0).any()
    for turn in range(len(order)):
        passed = [order[: turn + 1][files[: turn + 1] == file].max(initial=-1) for file in range(5)]
        assert (order[turn + 1 :] < np.take(passed, files[turn + 1 :])).sum() <= 12 + 2


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_workers_take_turns_and_report_a_fault_plainly():
    data = {"records": write_shards(), "batch_size": 8, **ROOTS}
    expected = steps_of(task_of(**data), "train", 5)
    with streaming():
        task = task_of(**data, num_workers=2)
    assert_same_steps(steps_of(task, "train", 5), expected)
    resumed = task.batches("train", True, Share())
    resumed.shuffle(5, first_step=3)
    assert_same_steps(list(resumed), expected[3:])
    write_shards(ids=False)
    with pytest.raises(TorchGATError, match=r"^g-\S+, record \d+: has changed since this run first read it.$"):
        steps_of(task, "train")


def test_predict_writes_as_it_goes_and_a_late_fault_leaves_the_earlier_file():
    data = {"records": write_shards(), **ROOTS}
    torchgat.save(torchgat.GraphLightningModule(torchgat.GraphDataModule(**data)).model, "m.safetensors")
    predict = "predict --model.init_from m.safetensors --data.records g@5 --data.root_set n -o out/p.parquet"
    expected = torchgat.predict_table("m.safetensors", {"records": "g@5", "root_set": "n"})
    with streaming(), mock.patch.object(prediction_file, "_MOST_WAITING_ROWS", 20):
        command(predict)
        assert pyarrow.parquet.ParquetFile("out/p.parquet").num_row_groups == 3
        Path("g-00004-of-00005").write_bytes(framed(example(0, **{"nodes/n.x": [1.0]})))
        with pytest.raises(TorchGATError, match=r"g-00004-of-00005, record 1: nodes/n\.x: expected"):
            command(predict)
    assert pyarrow.parquet.read_table("out/p.parquet") == expected
    assert [path.name for path in Path("out").iterdir()] == ["p.parquet"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"context/score": [1]}, "record 1: context/score has 1 int64 a row, but earlier records 1 float32"),
        ({"context/score": [np.inf]}, "record 1: context/score: expected a finite number"),
    ],
)
def test_a_wrong_label_in_a_later_chunk_is_named(changes, message):
    write_shards()
    Path("g-00004-of-00005").write_bytes(framed(example(20, **changes)))
    with streaming(chunk_bytes=1), pytest.raises(TorchGATError, match=f"g-00004-of-00005, {message}"):
        task_of(records="g@5", label="score")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_folder_of_arrays_stays_in_the_files_that_processes_share(dtype):
    arrays = one_graph()
    arrays["x"] = arrays["x"].astype(dtype)
    np.savez("graph.npz", **arrays)
    Path("folder").mkdir()
    for name, array in arrays.items():
        np.save(f"folder/{name}.npy", array)
    data = torchgat.GraphDataModule(npz="folder", fan_out=[2, 2])
    model = torchgat.GraphLightningModule(data).model
    tables = [torchgat.predict_table(model, {"npz": path, "fan_out": [2, 2]}) for path in ("folder", "graph.npz")]
    assert tables[0] == tables[1]
    # What is written to a file shows in a mapping of it, and would not in a copy.
    for name, key in (("x", "nodes/nodes/x"), ("edge_index", "edges/edges/#target")):
        np.load(f"folder/{name}.npy", "r+")[:] = 7
        assert (data.task.graphs.tensors[key] == 7).all()
