"""The standard preset's layers as single steps, against the model itself."""

from unittest import mock

import numpy as np
import pytest
import torch

import torchgat
from torchgat.errors import InputError
from torchgat.functional import dense
from torchgat.models.architecture import Architecture
from torchgat.models.blocks import FusedBlocks
from torchgat.models.interface import interface_of
from torchgat.models.zoo.standard import StandardBody
from torchgat.nn import block
from torchgat.spec.schema import Feature, Schema

NODES = 603


@pytest.fixture(autouse=True)
def _on_any_cpu(monkeypatch):
    monkeypatch.setattr(dense, "_HAS_KERNEL", True)


@pytest.fixture
def fused_calls():
    with mock.patch.object(block, "fused_block", wraps=block.fused_block) as calls:
        yield calls


def standard(edge_width=3, receiver_tag="target", **options):
    features = {"nodes/nodes/x": Feature("float32", (5,))}
    if edge_width:
        features["edges/edges/edge_attr"] = Feature("float32", (edge_width,))
    schema = Schema.of(features, ["nodes/nodes"], {"edges/edges": ("nodes/nodes", "nodes/nodes")})
    body = StandardBody(schema, Architecture(**options).filled(), receiver_tag, {})
    model = body.build(body.node_scores("nodes/nodes", 2)).train()
    for weight in model.parameters():  # Some start as zeros.
        torch.nn.init.normal_(weight, std=0.2)
    return model


def graph(edges=2500, edge_width=3):
    inputs = {"x": torch.randn(NODES, 5), "edge_index": torch.randint(NODES - 1, (2, edges))}
    return inputs | ({"edge_attr": torch.randn(edges, edge_width)} if edge_width else {})


def assert_like_the_model(model, inputs, order=1):
    def results(call):
        torch.manual_seed(1)
        output, weights = call(inputs)["output"], list(model.parameters())
        gradients = torch.autograd.grad(output.sin().mean(), weights, create_graph=order > 1)
        if order > 1:
            gradients = torch.autograd.grad(sum(each.square().sum() for each in gradients), weights)
        return output, gradients, torch.rand(3)

    blocks = FusedBlocks(model)
    assert blocks.suits(inputs)
    torch.testing.assert_close(results(blocks), results(lambda inputs: interface_of(model).call(model, inputs)))


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(
    ("options", "edges"),
    [
        ({}, 2500),
        ({"edge_dropout": 0.3, "receiver_tag": "source"}, 800),
        ({"edge_width": 0, "dropout": 0.0, "count_edges": False, "num_heads": 3, "per_head_channels": 7}, 900),
        ({}, 0),
    ],
)
def test_blocks_give_the_models_output_and_gradients_under_one_seed(fused_calls, set_threads, options, edges, threads):
    set_threads(threads)
    assert_like_the_model(standard(**options), graph(edges, options.get("edge_width", 3)))
    assert fused_calls.call_count == 3


def test_a_second_derivative(fused_calls):
    assert_like_the_model(standard(num_layers=1), graph(), order=2)
    assert fused_calls.call_count == 1


def test_in_eval_mode_nothing_is_dropped(fused_calls):
    assert_like_the_model(standard(edge_dropout=0.3).eval(), graph())
    assert fused_calls.call_count == 3


def test_a_layer_with_a_hook_is_computed_by_its_modules(fused_calls):
    model = standard()
    blocks = FusedBlocks(model)
    model.layer1_edges_edges.query.register_forward_hook(lambda module, inputs, output: 2 * output)
    blocks(graph())
    assert fused_calls.call_count == 2
    assert_like_the_model(model, graph())


@pytest.mark.parametrize("options", [{"add_self_loops": True}, {"activation": "elu"}, {"edge_width": 40}])
def test_other_layers_are_computed_by_their_modules(fused_calls, options):
    assert_like_the_model(standard(**options), graph(800, options.get("edge_width", 3)))
    assert not fused_calls.called


def test_a_graph_with_a_hub_is_computed_by_the_modules(fused_calls):
    inputs = graph()
    inputs["edge_index"][1, :600] = 7
    assert_like_the_model(standard(), inputs)
    assert not fused_calls.called


@pytest.mark.parametrize("options", [{"norm": "layer"}, {"residual": True}, {"conv": "gat"}])
def test_other_models_have_no_blocks(options):
    assert not FusedBlocks(standard(**options)).suits(graph())


def test_an_index_out_of_range_is_refused():
    inputs = graph()
    inputs["edge_index"][0, 5] = NODES
    with pytest.raises(InputError, match="index 603 is out of range"):
        FusedBlocks(standard())(inputs)


def test_fit_trains_through_blocks(fused_calls, tmp_path):
    inputs = graph()
    np.savez(tmp_path / "g.npz", **inputs, y=(inputs["x"][:, 0] > 0).long())
    quiet = {"max_epochs": 30, "enable_checkpointing": False, "enable_progress_bar": False}
    assert torchgat.fit(data={"npz": tmp_path / "g.npz"}, trainer=quiet).metrics["val_accuracy"] > 0.85
    assert fused_calls.call_count == 3 * 30
