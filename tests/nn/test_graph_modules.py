import pytest
import torch

import torchgat
from tests.convert.cases import assert_matches
from tests.paths import FIXTURES
from torchgat import TorchGATError, nn

CASE = FIXTURES / "tfgnn" / "by-hand"
USER, ITEM, TAG = (f"nodes/{name}/hidden_state" for name in ("user", "item", "tag"))
VIEWS, CONTEXT = "edges/views/hidden_state", "context/hidden_state"


def by_hand():
    """The fixture's TF-GNN model, written again."""
    encode = nn.GraphUpdate(
        {USER: nn.Readout("nodes/user/city", nn.Embedding(5, 3)), TAG: nn.MakeEmptyFeature("nodes/tag")}
    )
    ends = [nn.Broadcast(USER, "edges/views/#source"), nn.Broadcast(ITEM, "edges/views/#target")]
    view = nn.NextStateFromConcat(
        [nn.Readout(VIEWS), *ends, nn.Broadcast(CONTEXT, "edges/views/#size")], nn.Dense(11, 2)
    )
    has = nn.Convolve(
        nn.GATv2Conv(0, 2, 2, receiver_channels=3), receiver=ITEM, sender=TAG, edge_set="has", receiver_tag="source"
    )
    views = nn.Convolve(
        nn.SimpleConv(nn.Dense(8, 2), "mean"), receiver=ITEM, sender=USER, edge_set="views", edge_feature=VIEWS
    )
    item = nn.ResidualNextState([nn.Readout(ITEM), has, views], nn.Dense(9, 3), "tanh")
    viewed = nn.Pool(VIEWS, "max_no_inf", by="edges/views/#source", like=USER)
    user = nn.NextStateFromConcat([nn.Readout(USER), viewed], torch.nn.Linear(5, 4))
    items = nn.Convolve(nn.GATv2Conv(3, 2, 2), receiver=CONTEXT, sender=ITEM)
    context = nn.NextStateFromConcat([nn.Readout(CONTEXT), items, nn.Pool(USER, "sum")], nn.Dense(11, 2))
    updates = [encode, *map(nn.GraphUpdate, ({VIEWS: view}, {ITEM: item, USER: user}, {CONTEXT: context}))]
    return nn.GraphModel(
        updates, nn.NextStateFromConcat([nn.Readout(CONTEXT), nn.ReadoutFirstNode(USER)], nn.Dense(6, 5))
    )


def test_a_hand_written_port_takes_tensorflows_weights_and_gives_its_outputs(tmp_path):
    model = by_hand()
    torchgat.load_tf_weights(model, CASE / "config_only")
    assert_matches(model, CASE)
    torchgat.save(model, tmp_path / "m.safetensors")
    assert_matches(torchgat.load(tmp_path / "m.safetensors"), CASE)
    graph = torchgat.load_graph(CASE / "graph.npz")
    torch.testing.assert_close(torch.jit.script(model)(graph), model(graph))


def test_structured_readout_takes_each_row_from_its_own_set():
    readout = nn.StructuredReadout({"_readout/seed/1": ITEM, "_readout/seed/2": USER})
    graph = {ITEM: torch.tensor([[1.0], [2.0]]), USER: torch.tensor([[7.0]])}
    for number, sources, targets in (("1", [1, 0], [0, 2]), ("2", [0], [1])):
        graph[f"edges/_readout/seed/{number}/#source"] = torch.tensor(sources)
        graph[f"edges/_readout/seed/{number}/#target"] = torch.tensor(targets)
    assert torch.jit.script(readout)(graph).tolist() == readout(graph).tolist() == [[2.0], [7.0], [1.0]]
    with pytest.raises(TorchGATError, match="exactly once"):
        readout({**graph, "edges/_readout/seed/2/#target": torch.tensor([0])})


def test_batch_normalization_keeps_keras_averages():
    layer = nn.BatchNormalization(1, momentum=0.75, epsilon=0)
    assert layer(torch.tensor([[0.0], [4.0]])).tolist() == [[-1.0], [1.0]]
    assert (layer.moving_mean.item(), layer.moving_variance.item()) == (0.5, 1.75)
    layer.frozen = True
    assert layer(torch.tensor([[0.5]])).item() == 0


def test_a_missing_key_is_named():
    with pytest.raises(TorchGATError, match="lacks nodes/user/city"):
        by_hand()({ITEM: torch.ones(1, 3)})
