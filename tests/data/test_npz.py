import numpy as np
import pytest
import torch

from torchgat import TorchGATError, load_graph


def test_indices_become_int64_and_features_keep_their_type(tmp_path):
    np.savez(tmp_path / "g.npz", **{"x": np.ones((2, 1), ">f4"), "edges/e/#source": np.array([1], np.uint8)})
    graph = load_graph(tmp_path / "g.npz")
    assert {key: value.dtype for key, value in graph.items()} == {"x": torch.float32, "edges/e/#source": torch.int64}


def test_bad_files_are_named(tmp_path):
    np.savez(tmp_path / "pickled.npz", x=np.array([{}]))
    np.savez(tmp_path / "text.npz", x=np.array(["a"]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "text.npz").read_bytes()[:50])
    for name, cause in {"pickled": "plain arrays", "text": "numbers only", "cut": "damaged", "no": "No such"}.items():
        with pytest.raises(TorchGATError, match=f"{name}.npz: .*{cause}"):
            load_graph(tmp_path / f"{name}.npz")
