import math

import pytest
import torch
import torch_geometric

from torchgat import TorchGATError
from torchgat.nn import GATv2Conv, regularization_loss

X, EDGES = torch.linspace(-1, 1, 15).reshape(5, 3), torch.tensor([[0, 1, 1, 3, 2, 2], [1, 0, 0, 0, 2, 3]])


def scalar_layer(**options):
    """One head of width 1: query 0, value x (+ e), score log(3) / 4 * leaky_relu(value)."""
    conv = GATv2Conv(1, 1, 1, **options)
    for name, weight in conv.named_parameters():
        torch.nn.init.constant_(
            weight, {"attention": math.log(3) / 4, "sender.weight": 1, "edge.weight": 1}.get(name, 0)
        )
    return conv


def test_by_hand(backend):
    # Values 6 and 2 score log 3 apart, so they weigh 3/4 and 1/4. The other nodes receive nothing.
    out = scalar_layer()(torch.tensor([[9.0], [6.0], [2.0]]), torch.tensor([[1, 2], [0, 0]]))
    torch.testing.assert_close(out, torch.tensor([[5.0], [0.0], [0.0]]))


def test_the_leaky_slope_is_one_fifth_and_the_output_has_a_relu(backend):
    x, edges = torch.tensor([[0.0], [0.0], [-20.0]]), torch.tensor([[1, 2], [0, 0]])
    assert scalar_layer(activation=None)(x, edges)[0].item() == pytest.approx(-5)
    assert scalar_layer()(x, edges)[0].item() == 0


@pytest.mark.parametrize(("edge_in_message", "expected"), [(True, 5.0), (False, 2.0)])
def test_the_edge_term_joins_the_message_unless_told_not_to(backend, edge_in_message, expected):
    conv = scalar_layer(edge_channels=1, edge_in_message=edge_in_message)
    out = conv(torch.full((3, 1), 2.0), torch.tensor([[1, 2], [0, 0]]), torch.tensor([[4.0], [0.0]]))
    assert out[0].item() == pytest.approx(expected)


@pytest.mark.parametrize(("loops", "concat", "edge_dim"), [(False, True, None), (True, False, 2)])
def test_outputs_and_gradients_equal_pygs(backend, loops, concat, edge_dim):
    theirs = torch_geometric.nn.GATv2Conv(3, 2, heads=2, concat=concat, add_self_loops=loops, edge_dim=edge_dim)
    ours = GATv2Conv(
        3,
        2,
        2,
        edge_channels=edge_dim,
        heads_merge_type="concat" if concat else "mean",
        add_self_loops=loops,
        edge_in_message=False,
        activation=None,
    )
    ours.query.load_state_dict(theirs.lin_r.state_dict())
    ours.sender.load_state_dict(theirs.lin_l.state_dict())
    ours.attention.data = theirs.att[0].detach()
    if edge_dim:
        ours.edge.load_state_dict(theirs.lin_edge.state_dict())
    x, edge_attr = X.clone().requires_grad_(), torch.randn(6, 2) if edge_dim else None
    found, expected = ours(x, EDGES, edge_attr), theirs(x, EDGES, edge_attr)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found.sin().sum(), x), torch.autograd.grad(expected.sin().sum(), x))


def test_an_unfused_activation_takes_the_same_formula():
    fused = GATv2Conv(3, 2, 2, attention_activation="relu")
    plain = GATv2Conv(3, 2, 2)
    plain.attention_activation = torch.nn.ReLU()
    plain.load_state_dict(fused.state_dict())
    assert plain.negative_slope is None
    torch.testing.assert_close(plain(X, EDGES), fused(X, EDGES))


def test_middle_axes_attend_on_their_own():
    conv, x = GATv2Conv(3, 2, 2, heads_merge_type="mean"), torch.randn(5, 4, 3)
    torch.testing.assert_close(conv(x, EDGES), torch.stack([conv(x[:, i], EDGES) for i in range(4)], 1))


def test_receiver_source_reverses_the_edges():
    conv, reverse = GATv2Conv(3, 2, 2), GATv2Conv(3, 2, 2, receiver_tag="source")
    reverse.load_state_dict(conv.state_dict())
    torch.testing.assert_close(reverse(X, EDGES.flip(0)), conv(X, EDGES))


@pytest.mark.parametrize("option", ["edge_dropout", "input_dropout"])
def test_dropout_acts_in_training_only(option):
    conv = GATv2Conv(3, 2, 2, activation=None, **{option: 0.5})
    assert not torch.equal(conv(X, EDGES), conv(X, EDGES))
    conv.eval()
    assert torch.equal(conv(X, EDGES), conv(X, EDGES))


def test_regularizers_count_the_kernels_only():
    conv = GATv2Conv(
        3, 2, 2, kernel_initializer={"name": "constant", "value": -2}, kernel_regularizer={"l1": 1, "l2": 10}
    )
    assert regularization_loss(conv).item() == (12 + 12 + 4) * (2 + 10 * 4)


@pytest.mark.parametrize("attention_activation", ["leaky_relu", "tanh"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, :2], EDGES), r"x: expected rows of 3 features, found shape \[5, 2\]"),
        ((X, EDGES + 2), "edge_index.*index 5 is out of range"),
        ((X, EDGES - 1), "edge_index.*index -1 is out of range"),
        ((X, EDGES.T), r"edge_index: expected shape \[2, edges\]"),
        ((X.double(), EDGES), "x: expected torch.float32"),
        ((X.numpy(), EDGES), "x: expected a tensor of floats"),
        ((X, EDGES.float()), "edge_index.*integers"),
        ((X, EDGES, torch.ones(6, 1)), "edge_attr: this layer takes none"),
    ],
)
def test_bad_input_is_named(backend, attention_activation, arguments, message):
    with pytest.raises(TorchGATError, match=message):
        GATv2Conv(3, 2, 2, attention_activation=attention_activation)(*arguments)


@pytest.mark.parametrize("option", [{"edge_dropout": 1}, {"heads_merge_type": "sum"}, {"activation": "rleu"}])
def test_bad_options_are_named(option):
    with pytest.raises(TorchGATError, match=next(iter(option))):
        GATv2Conv(3, 2, 2, **option)
