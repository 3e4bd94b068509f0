import errno
import shutil
from unittest.mock import Mock

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import Planetoid

from tests.paths import DATA, needs_data
from torchgat import TorchGATError
from torchgat.data.datasets import open_dataset
from torchgat.data.labelled import labelled_graph


@pytest.fixture(autouse=True)
def download(monkeypatch):
    monkeypatch.setattr(Planetoid, "download", offline := Mock(side_effect=OSError("network is unreachable")))
    return offline


def test_a_built_in_dataset_needs_no_files(tmp_path):
    graph = labelled_graph(open_dataset("karateclub", tmp_path / "root"), "KarateClub")
    assert graph.inputs["x"].shape == (34, 34) and list(graph.masks) == ["train"]
    assert not list(tmp_path.iterdir())


@needs_data
def test_options_reach_the_dataset(tmp_path):
    shutil.copytree(DATA / "Planetoid/Cora/raw", tmp_path / "Cora/raw", copy_function=shutil.copyfile)
    assert open_dataset("cora", tmp_path)[0].train_mask.sum() == 140
    assert open_dataset("Planetoid/Cora", tmp_path, {"split": "full"})[0].train_mask.sum() == 1208


def test_a_failed_download_names_the_folder_and_leaves_nothing(tmp_path):
    with pytest.raises(TorchGATError, match=r"new/root/Cora/raw: lacks ind.cora.x.*network is unreachable"):
        open_dataset("Cora", tmp_path / "new" / "root")
    assert not list(tmp_path.iterdir())


def test_a_read_only_root(tmp_path, download):
    download.side_effect = OSError(errno.EROFS, "Read-only file system")
    with pytest.raises(TorchGATError, match="use a writable copy"):
        open_dataset("Cora", tmp_path)


def test_damaged_files(tmp_path):
    (raw := tmp_path / "Cora" / "raw").mkdir(parents=True)
    for part in ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index"):
        (raw / f"ind.cora.{part}").touch()
    with pytest.raises(TorchGATError, match="Cora: Cora is damaged"):
        open_dataset("Cora", tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Karate", {}, "did you mean KarateClub"),
        ("Planetoid", {}, "Planetoid/NAME"),
        ("KarateClub", {"colour": 1}, "colour"),
        ("Cora", {"split": "half"}, "rejects Cora"),
    ],
)
def test_wrong_names_and_options(tmp_path, name, options, message):
    with pytest.raises(TorchGATError, match=message):
        open_dataset(name, tmp_path, options)


def small(**changes):
    parts = {"x": torch.ones(2, 3), "edge_index": torch.tensor([[0], [1]]), "y": torch.tensor([0, 1])}
    return Data(**parts | changes)


@pytest.mark.parametrize(
    ("graphs", "message"),
    [
        ([small(), small()], "holds 2 graphs"),
        ([HeteroData()], "HeteroData"),
        ([small(x=None)], "has no x"),
        ([small(y=torch.eye(2))], "one whole-number class"),
        ([small(y=torch.tensor([0.5, 1.0]))], "one whole-number class"),
        ([small(x=torch.tensor([[1.0], [torch.nan]]))], "row 1 of x holds NaN"),
    ],
)
def test_graphs_that_are_not_for_node_classification(graphs, message):
    with pytest.raises(TorchGATError, match=f"Toy: .*{message}"):
        labelled_graph(graphs, "Toy")
