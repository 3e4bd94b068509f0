import numpy as np
import pytest
import torch

import torchgat
from torchgat import TorchGATError
from torchgat.nn import GAT, GATv2Conv

GRAPH = {"x": np.linspace(-1, 1, 12).reshape(4, 3), "edge_index": np.array([[0, 1, 2], [1, 2, 2]], np.int32)}


def test_arrays_of_any_number_type_run_without_dropout_and_the_mode_is_kept():
    model = GAT(3, 2, dropout=0.5)
    outputs = torchgat.predict(model, {**GRAPH, "y": ["ignored"]})
    assert model.training
    expected = model.eval()(torch.tensor(GRAPH["x"]).float(), torch.tensor(GRAPH["edge_index"]).long())
    assert list(outputs) == ["output"]
    assert torch.equal(outputs["output"], expected)
    assert not outputs["output"].requires_grad


def test_a_module_of_the_users_own_is_called_by_its_argument_names():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = GATv2Conv(3, 2, 2)

        def forward(self, x, edge_index):
            return {"sum": self.conv(x, edge_index).sum(1)}

    assert torchgat.predict(Net(), GRAPH)["sum"].shape == (4,)


def test_a_bare_layer_takes_another_receiver_set():
    graph = {**GRAPH, "receiver_x": np.ones((7, 3)), "edge_index": [[0, 3], [6, 6]]}
    assert torchgat.predict(GATv2Conv(3, 2, 2), graph)["output"].shape == (7, 4)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({"x": GRAPH["x"]}, "lacks edge_index; it has x"),
        ({**GRAPH, "x": np.ones((4, 5))}, r"x: expected shape \[nodes, 3\], found \[4, 5\]"),
        ({**GRAPH, "x": [["a"] * 3] * 4}, "x: expected an array of numbers"),
        ({**GRAPH, "edge_index": [[0], [4]]}, "edge_index: index 4 is out of range"),
        ({**GRAPH, "edge_index": [[0.5], [1]]}, "edge_index: expected int64"),
        ("graph.npz", "expected a mapping"),
    ],
)
def test_a_bad_graph_is_named(graph, message):
    with pytest.raises(TorchGATError, match=message):
        torchgat.predict(GAT(3, 2), graph)
