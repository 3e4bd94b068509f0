import torch

from torchgat.data.preprocessing import preprocess

GRAPH = {
    "x": torch.tensor([[0.1, 0.3], [0.0, 0.0], [-1.0, 1.0]]),
    "edge_index": torch.tensor([[0, 0, 0, 2], [0, 0, 1, 1]]),
    "edge_attr": torch.tensor([[9.0], [9.0], [2.0], [4.0]]),
}


def test_rows_are_divided_by_their_absolute_sum():
    graph = preprocess(GRAPH, normalize_features=True, add_self_loops=False)
    torch.testing.assert_close(graph["x"], torch.tensor([[0.25, 0.75], [0.0, 0.0], [-0.5, 0.5]]))
    assert graph["edge_index"] is GRAPH["edge_index"]


def test_each_node_gets_exactly_one_loop():
    graph = preprocess(GRAPH, normalize_features=False, add_self_loops=True)
    assert graph["edge_index"].tolist() == [[0, 2, 0, 1, 2], [1, 1, 0, 1, 2]]
    assert graph["edge_attr"].flatten().tolist() == [2, 4, 0, 3, 0]
    assert graph["x"] is GRAPH["x"]
