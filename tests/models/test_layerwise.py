import pytest
import torch

from tests.paths import CORPUS, needs_corpus
from torchgat import TorchGATError, from_tf, load_graph, predict
from torchgat.models.layerwise import predict_layerwise
from torchgat.nn import GAT, GATv2Conv


@pytest.fixture
def graph():
    return {"x": torch.randn(200, 5), "edge_index": torch.randint(190, (2, 400)), "edge_attr": torch.randn(400, 2)}


@pytest.mark.parametrize(
    "options",
    [
        {"edge_channels": 2, "add_self_loops": True, "residual": True, "norm": "batch", "dropout": 0.5},
        {"conv": "gat", "num_layers": 3},
        {"conv_options": {"receiver_tag": "source"}},
    ],
)
def test_batches_give_the_whole_graphs_result(graph, options):
    model, seen = GAT(5, 3, **options), []
    expected = predict(model, graph)
    model.layers[0].conv.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    torch.testing.assert_close(predict_layerwise(model, graph, batch_size=16), expected)
    assert len(seen) == 13 and max(seen) < 100
    assert model.training and "forward" not in vars(model.layers[0])


@pytest.mark.parametrize("in_channels", [5, None])
def test_a_layer_between_two_node_sets(graph, in_channels):
    conv = GATv2Conv(in_channels, num_heads=2, per_head_channels=3, receiver_channels=4, edge_channels=2)
    graph["receiver_x"] = torch.randn(195, 4)
    torch.testing.assert_close(predict_layerwise(conv, graph, batch_size=50), predict(conv, graph))


def test_a_failure_leaves_the_model_as_it_was(graph):
    conv = GATv2Conv(5, num_heads=1, per_head_channels=2, receiver_channels=4)
    with pytest.raises(TorchGATError, match="out of range"):
        predict_layerwise(conv, graph | {"receiver_x": torch.randn(20, 4)}, batch_size=8)
    assert "forward" not in vars(conv)


@needs_corpus
def test_a_converted_heterogeneous_model():
    case = CORPUS / "tfgnn-mag"
    model, graph = from_tf(case / "keras_savedmodel"), load_graph(case / "graph.npz")
    torch.testing.assert_close(predict_layerwise(model, graph, batch_size=3), predict(model, graph))
