"""Each way through a layer against the reference, on the output and every gradient."""

from unittest import mock

import pytest
import torch
import torch_geometric.nn as pyg
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex

from tests.kernels.cases import on_backend
from torchgat.errors import InputError
from torchgat.kernels.cpu import small_layer
from torchgat.nn import GATConv, GATv2Conv, MultiHeadAttentionConv, from_pyg

LAYERS = {
    "gatv2": lambda: GATv2Conv(19, 3, 7),
    "wide": lambda: GATv2Conv(70, 2, 35, use_bias=False, activation=None),
    "mean": lambda: GATv2Conv(5, 3, 2, heads_merge_type="mean", edge_dropout=0.3, input_dropout=0.2),
    "edges": lambda: GATv2Conv(5, 2, 9, edge_channels=3, add_self_loops=True, activation="elu"),
    "edges in the score": lambda: GATv2Conv(5, 2, 9, edge_channels=17, edge_in_message=False, receiver_tag="source"),
    "wide edges": lambda: GATv2Conv(5, 2, 3, edge_channels=40),
    "two node sets": lambda: GATv2Conv(5, 2, 3, receiver_channels=6),
    "dot": lambda: MultiHeadAttentionConv(5, 2, 3, edge_dropout=0.3),
    "dot with edges": lambda: MultiHeadAttentionConv(5, 2, 3, edge_channels=2, activation="softmax"),
    "2018": lambda: GATConv(5, 2, 3, edge_channels=1, residual="linear", add_self_loops=True),
    "2018, bare": lambda: GATConv(5, 3, 19, edge_dropout=0.3, heads_merge_type="mean", negative_slope=0.1),
    "2018, relu": lambda: GATConv(5, 2, 3, activation="relu"),
    "2018 with edges": lambda: GATConv(19, 2, 3, edge_channels=3, add_self_loops=True, activation="softmax"),
}


@pytest.fixture(params=["one native call", "one step of autograd", "separate ops"])
def way(request, monkeypatch):
    if request.param == "one step of autograd":
        monkeypatch.setattr(small_layer, "MAX_PRODUCT", -1)
    if request.param == "separate ops":
        for module in ("gat_conv", "gatv2_conv", "multi_head_attention"):
            monkeypatch.setattr(f"torchgat.nn.{module}.layers_may_fuse", lambda: False)


def layer_and_graph(name, receivers=13):
    layer = LAYERS[name]()
    for weight in layer.parameters():
        torch.nn.init.normal_(weight, std=weight.size(-1) ** -0.5)
    edge_index = torch.stack([torch.randint(13, (60,)), torch.randint(receivers, (60,))], 1).T
    graph = {"x": torch.randn(layer.in_channels, 13).T, "edge_index": edge_index}
    if layer.receiver_tag == "source":
        graph["edge_index"] = edge_index.flip(0)
    if layer.edge_channels:
        graph["edge_attr"] = torch.randn(60, layer.edge_channels)
    if layer.receiver_channels != layer.in_channels:
        graph["receiver_x"] = torch.randn(13, layer.receiver_channels)
    return layer, graph


def results(backend, layer, graph, then=lambda output: output, inputs=True, **more):
    leaves = {name: x.clone().requires_grad_() for name, x in graph.items() if inputs and x.is_floating_point()}
    with on_backend(backend):
        torch.manual_seed(1)
        output = then(layer(**graph | leaves, **more))
        leaves |= {name: weight for name, weight in layer.named_parameters() if weight.requires_grad}
        gradients = torch.autograd.grad(
            output, list(leaves.values()), torch.arange(output.numel()).sin().view_as(output)
        )
    return {"output": output, **dict(zip(leaves, gradients, strict=True))}


@pytest.mark.parametrize("name", LAYERS)
def test_outputs_and_gradients(way, name):
    layer, graph = layer_and_graph(name)
    expected = results("reference", layer, graph)
    torch.testing.assert_close(results("", layer, graph), expected)
    with torch.no_grad():
        torch.manual_seed(1)
        torch.testing.assert_close(layer(**graph), expected["output"])


@pytest.mark.parametrize("name", LAYERS)
def test_only_the_first_receivers(way, name):
    layer, graph = layer_and_graph(name, receivers=4)
    expected = results("reference", layer.eval(), graph, lambda output: output[:4])
    torch.testing.assert_close(results("", layer, graph, num_receivers=4), expected)
    with pytest.raises(InputError, match="index 3 is out of range"):
        layer(**graph, num_receivers=3)


@pytest.mark.parametrize("name", ["edges", "dot with edges", "2018 with edges"])
def test_frozen_weights_and_plain_inputs(way, name):
    layer, graph = layer_and_graph(name)
    for weight in list(layer.parameters())[::2]:
        weight.requires_grad_(False)
    torch.testing.assert_close(*(results(backend, layer, graph, inputs=False) for backend in ("", "reference")))


@pytest.mark.parametrize("name", ["gatv2", "wide", "dot", "mean", "2018, relu"])
def test_an_in_place_op_may_follow(way, name):
    layer, graph = layer_and_graph(name)
    expected = results("reference", layer, graph, lambda output: (output - 0.1).relu())
    for backend in ("", "reference"):
        torch.testing.assert_close(results(backend, layer, graph, lambda output: output.sub_(0.1).relu_()), expected)


@pytest.mark.parametrize(("name", "weight_name"), [("edges", "attention"), ("2018 with edges", "sender_attention")])
def test_second_derivatives_and_batches_of_gradients(way, name, weight_name):
    layer, graph = layer_and_graph(name)
    weight = layer.get_parameter(weight_name)

    def slope(output):
        return torch.autograd.grad(output.square().sum(), weight, create_graph=True)[0]

    torch.testing.assert_close(
        *(results(backend, layer, graph, slope) for backend in ("", "reference")), rtol=1e-4, atol=1e-4
    )
    output = layer(**graph)
    batch = torch.randn(2, *output.shape)
    (found,) = torch.autograd.grad(output, weight, batch, retain_graph=True, is_grads_batched=True)
    torch.testing.assert_close(found[1], torch.autograd.grad(output, weight, batch[1])[0])


@pytest.mark.parametrize(("nodes", "edges"), [(0, 0), (3, 0)])
@pytest.mark.parametrize("name", ["edges", "2018 with edges"])
def test_no_edges(way, name, nodes, edges):
    layer = LAYERS[name]()
    x = torch.randn(nodes, layer.in_channels)
    graph = {"x": x, "edge_index": torch.zeros(2, edges).long(), "edge_attr": torch.randn(edges, 3)}
    torch.testing.assert_close(results("", layer, graph), results("reference", layer, graph))


@pytest.mark.parametrize(("row", "index"), [(0, 13), (0, -1), (1, 13), (1, 2**32)])
def test_an_index_out_of_range_is_named(way, row, index):
    layer, graph = layer_and_graph("gatv2")
    graph["edge_index"][row, 7] = index
    with pytest.raises(InputError, match=rf"\({['senders', 'receivers'][row]}\): index {index} is out"):
        layer(**graph)


@pytest.mark.parametrize("part", ["query", "sender", "edge", "activation", "query.activation"])
def test_a_part_with_a_hook_is_called(part):
    layer, hook = GATv2Conv(5, 2, 9, edge_channels=3), mock.Mock(return_value=None)
    layer.get_submodule(part).register_forward_hook(hook)
    layer(**layer_and_graph("edges")[1])
    hook.assert_called_once()


@pytest.mark.parametrize("name", ["gatv2", "dot"])
def test_a_hook_on_all_modules_and_a_replaced_forward_are_called(name):
    layer, graph = layer_and_graph(name)
    with torch.nn.modules.module.register_module_forward_hook(lambda module, inputs, output: 1.1 * output):
        torch.testing.assert_close(results("", layer, graph), results("reference", layer, graph))
    projection = layer.query.forward
    layer.query.forward = lambda x: 1.1 * projection(x)
    torch.testing.assert_close(results("", layer, graph), results("reference", layer, graph))


@pytest.mark.parametrize("name", ["attention", "query.weight", "sender.bias", "edge.weight"])
def test_a_weight_of_another_size_is_never_read_past_its_end(way, name):
    layer, graph = layer_and_graph("edges")
    layer.get_parameter(name).data = layer.get_parameter(name).data[: len(layer.get_parameter(name)) // 2]
    with pytest.raises((InputError, RuntimeError)):
        layer(**graph)


@pytest.mark.parametrize(
    "make",
    [
        lambda: GATv2Conv(4, 2, 8, edge_channels=2),
        lambda: MultiHeadAttentionConv(4, 2, 8, edge_channels=2),
        lambda: from_pyg(pyg.GATv2Conv(4, 8, 2, edge_dim=2, add_self_loops=False)),
        lambda: from_pyg(pyg.TransformerConv(4, 8, 2, edge_dim=2)),
    ],
)
def test_narrow_edge_features_leave_nothing_per_edge_and_channel(way, make):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
        make()(torch.randn(9, 4), torch.randint(9, (2, 300)), torch.randn(300, 2))
    assert max(sizes) == 300 * 2


@pytest.mark.parametrize("name", ["gatv2", "2018", "2018 with edges"])
def test_other_forms_of_a_call(way, name):
    layer, graph = layer_and_graph(name)
    expected = results("reference", layer, graph)
    recomputed = results("", Checkpointed(layer), graph)
    torch.testing.assert_close(list(recomputed.values()), list(expected.values()))
    with torch.inference_mode(), torch.enable_grad():
        torch.testing.assert_close(layer(**graph), expected["output"])
    graph["edge_index"] = EdgeIndex(graph["edge_index"].contiguous())
    torch.testing.assert_close(results("", layer, graph), expected)


class Checkpointed(torch.nn.Sequential):
    def forward(self, **graph):
        return checkpoint(self[0], **graph, use_reentrant=False)
