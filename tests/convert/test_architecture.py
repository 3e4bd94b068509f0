import re

import pytest
import yaml

import torchgat
from tests.convert.cases import assert_matches
from tests.paths import CORPUS, FIXTURES, needs_corpus
from torchgat import TorchGATError
from torchgat.cli import main
from torchgat.convert.weights.listing import stored_weights
from torchgat.tfio.source import open_source

TWO_LAYERS = FIXTURES / "tfgnn" / "two-layers"


@pytest.fixture
def draft(capsys):
    def run(path):
        main(["inspect", "--architecture", str(path)])
        return capsys.readouterr().out

    return run


def complete(text, node_set, convs):
    """Fill in the draft of a stack of GATv2HomGraphUpdate layers and a Readout, as its author would."""
    text = text.replace("REQUIRED_NODE_SET", node_set).replace("REQUIRED_EDGE_SET", "e")
    document = yaml.safe_load(re.sub("(source|target): REQUIRED", rf"\1: {node_set}", text))
    updates = [layer for layer in document["layers"] if layer["class"] == "GraphUpdate"]
    for layer, options in zip(updates, convs, strict=True):
        update = layer[f"node_sets/{node_set}"]
        update["next_state"] = {"class": "SingleInputNextState"}
        (conv,) = (value for key, value in update.items() if key.startswith("edge_set_inputs/"))
        conv |= {"receiver_tag": "target", "attention_activation": "leaky_relu", "heads_merge_type": "concat"} | options
    document |= {"chain": True, "layers": [*updates, {"class": "Readout", "node_set_name": node_set}]}
    return document


def two_layers(text):
    document = complete(text, "n", [{"activation": "elu"}, {"activation": None, "heads_merge_type": "mean"}])
    document["graph"]["nodes"]["n"] = {"hidden_state": [4]}
    return document


def convert(weights, document, tmp_path):
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(document))
    return torchgat.from_tf(weights, architecture=tmp_path / "model.yaml")


@pytest.mark.parametrize("form", ["weights", "manager", "legacy.h5", "model.weights.h5"])
def test_a_completed_draft_converts(form, draft, tmp_path):
    assert_matches(convert(TWO_LAYERS / form, two_layers(draft(TWO_LAYERS / form)), tmp_path), TWO_LAYERS)


@needs_corpus
def test_the_sharded_checkpoint(draft, tmp_path):
    folder = CORPUS / "tfgnn-sharded"
    document = complete(draft(folder / "sharded"), "nodes", [{"activation": "relu"}, {"activation": "linear"}])
    assert_matches(convert(folder / "sharded", document, tmp_path), folder, 1e-4)


def test_the_draft_states_what_weights_show_and_asks_for_the_rest(draft, tmp_path):
    text = draft(TWO_LAYERS / "weights")
    conv = yaml.safe_load(text)["layers"][1]["node_sets/n"]["edge_set_inputs/e"]
    assert (conv["class"], conv["num_heads"], conv["per_head_channels"], conv["use_bias"]) == ("GATv2Conv", 2, 2, True)
    asked = {key for key, value in conv.items() if value == "REQUIRED"}
    assert asked == {"receiver_tag", "activation", "attention_activation", "heads_merge_type"}
    (tmp_path / "model.yaml").write_text(text)
    with pytest.raises(TorchGATError, match=r"(?s)still to be filled in.*edge_set_inputs/e\.receiver_tag"):
        torchgat.from_tf(TWO_LAYERS / "weights", architecture=tmp_path / "model.yaml")


@pytest.mark.parametrize(
    "path",
    sorted(FIXTURES.glob("tfgnn/*/*weights*")) + sorted(FIXTURES.glob("tfgnn/*/legacy.h5")),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_a_draft_places_every_weight(path, draft):
    places = re.findall("stored_as: (.*)", draft(path))
    stored = stored_weights(open_source(path))
    assert [weight.path for weight in stored if not weight.path.startswith(tuple(places))] == []


def test_a_heterogeneous_model_with_a_branch(tmp_path):
    """Without stored_as, the layers are matched to a checkpoint as a Keras config's are."""
    conv = {"class": "GATv2Conv", "num_heads": 2, "per_head_channels": 2}

    def dense(units):
        return {"class": "NextStateFromConcat", "transformation": {"class": "Dense", "units": units}}

    city = [{"class": "Feature", "feature_name": "city"}, {"class": "Embedding", "input_dim": 5, "output_dim": 3}]
    update = {
        "class": "GraphUpdate",
        "name": "updated",
        "edge_sets/views": {"class": "EdgeSetUpdate", "next_state": dense(2), "context_input_feature": "hidden_state"},
        "node_sets/item": {
            "class": "NodeSetUpdate",
            "edge_set_inputs/has": {**conv, "receiver_tag": "SOURCE"},
            "edge_set_inputs/views": {
                "class": "SimpleConv",
                "message_fn": {"class": "Dense", "units": 2},
                "reduce_type": "mean",
                "receiver_tag": "TARGET",
                "sender_edge_feature": "hidden_state",
            },
            "next_state": {
                "class": "ResidualNextState",
                "residual_block": {"class": "Dense", "units": 3},
                "activation": "tanh",
            },
        },
        "node_sets/user": {
            "class": "NodeSetUpdate",
            "edge_set_inputs/views": {"class": "Pool", "tag": "SOURCE", "reduce_type": "max_no_inf"},
            "next_state": dense(4),
        },
        "context": {
            "class": "ContextUpdate",
            "node_set_inputs/item": {**conv, "receiver_tag": "CONTEXT"},
            "node_set_inputs/user": {"class": "Pool", "tag": "CONTEXT", "reduce_type": "sum"},
            "next_state": dense(2),
        },
    }
    document = {
        "graph": {
            "nodes": {"user": {"city": {"shape": [], "dtype": "int64"}}, "item": {"hidden_state": [3]}, "tag": {}},
            "edges": {
                "views": {"source": "user", "target": "item", "features": {"hidden_state": [2]}},
                "has": {"source": "item", "target": "tag"},
            },
            "context": {"hidden_state": [3]},
        },
        "layers": [
            {
                "class": "MapFeatures",
                "node_set_models/user": {"class": "Model", "layers": city},
                "node_set_models/tag": {"class": "MakeEmptyFeature"},
            },
            update,
            {"class": "Readout", "from_context": True, "name": "summary"},
            {"class": "ReadoutFirstNode", "node_set_name": "user", "inputs": "updated", "name": "root"},
            {"class": "Concatenate", "inputs": ["summary", "root"]},
            {"class": "Dense", "units": 5},
        ],
    }
    folder = FIXTURES / "tfgnn" / "by-hand"
    assert_matches(convert(folder / "config_only/variables", document, tmp_path), folder)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda layers: layers[-1].update(node_set="n"), "has no option 'node_set'"),
        (lambda layers: layers[-1].update({"class": "Redout"}), "'Redout' is not one of"),
        (lambda layers: layers[-1].update(inputs="nowhere"), "inputs among"),
        (lambda layers: layers[-1].update(node_set_name="m"), "no nodes/m"),
        (lambda layers: layers.pop(1), "left over"),
    ],
)
def test_mistakes_are_named(edit, cause, draft, tmp_path):
    document = two_layers(draft(TWO_LAYERS / "weights"))
    edit(document["layers"])
    with pytest.raises(TorchGATError, match=cause):
        convert(TWO_LAYERS / "weights", document, tmp_path)
