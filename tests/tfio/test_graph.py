import numpy as np
import pytest

from tests.paths import FIXTURES
from torchgat.errors import FileError
from torchgat.tfio import schema
from torchgat.tfio.bundle import Bundle
from torchgat.tfio.files import Malformed
from torchgat.tfio.graph import Port, in_dependency_order, read_graph, read_meta_graph, read_saved_model
from torchgat.tfio.saver import SavedVariables
from torchgat.tfio.tensors import decode_tensor

CONSTANTS = FIXTURES / "bundles" / "constants"
GAT2018 = FIXTURES / "gat2018"


@pytest.fixture(scope="module")
def meta_graph():
    return read_saved_model(CONSTANTS / "saved_model.pb")


def test_constants_in_every_encoding(meta_graph):
    nodes = meta_graph.graph.nodes
    for name, expected in np.load(CONSTANTS / "expected.npz").items():
        np.testing.assert_array_equal(nodes[name].attrs["value"], expected, err_msg=name, strict=True)
    assert nodes["strings"].attrs["value"].tolist() == [b"a", b"bc"]


def test_a_declared_shape_allocates_nothing():
    proto = schema.parse("Tensor", b"")
    proto.dtype = 1
    proto.tensor_shape.dim.add(size=1 << 40)
    proto.float_val.append(7)
    assert decode_tensor(proto)[-1] == 7
    proto.float_val.append(8)
    with pytest.raises(Malformed, match="2 values"):
        decode_tensor(proto)


def test_nodes(meta_graph):
    leaky, x = meta_graph.graph.nodes["leaky"], meta_graph.graph.nodes["x"]
    assert (leaky.op, leaky.inputs, leaky.control_inputs) == ("LeakyRelu", (Port("split", 1),), ("x",))
    assert leaky.attrs["alpha"] == 0.25
    assert leaky.attrs["_output_shapes"] == [(None, 2)]
    assert (x.attrs["dtype"], x.attrs["shape"], x.attrs.get("alpha")) == ("float32", (None, 4), None)


def test_signatures_and_functions(meta_graph):
    signature = meta_graph.signatures["serving_default"]
    x, adjacency = signature.inputs["x"], signature.inputs["adjacency"]
    assert (x.kind, x.ports, x.dtype, x.shape) == ("dense", (Port("x"),), "float32", (None, 4))
    assert adjacency.kind == "sparse"
    assert [port.node for port in adjacency.ports] == [f"adjacency/{part}" for part in ("indices", "values", "shape")]

    call = meta_graph.graph.nodes[signature.outputs["top"].ports[0].node]
    function = meta_graph.graph.functions[call.attrs["f"].name]
    assert function.arguments == {"x": "float32"}
    (result,) = function.outputs.values()
    assert function.nodes[result.node].inputs == (Port("TopKV2", 0, "indices"),)


def test_dependency_order_where_the_file_has_none():
    nodes = read_meta_graph(GAT2018 / "fixed-rates" / "model.meta").graph.nodes

    def is_ordered(order):
        position = {node.name: i for i, node in enumerate(order)}
        return all(position[port.node] < position[node.name] for node in order for port in node.inputs)

    assert not is_ordered(list(nodes.values()))
    assert is_ordered(in_dependency_order(nodes))
    assert len(in_dependency_order(nodes)) == len(nodes)


def test_trainable_variables_leave_out_the_optimizer():
    meta_graph = read_meta_graph(GAT2018 / "trained" / "model.meta")
    assert meta_graph.tensorflow_version.startswith("1.15")
    assert "b/Adam" in meta_graph.graph.nodes
    scores = [f"conv1d_{i}/{name}" for i in (1, 2) for name in ("kernel", "bias")]
    assert meta_graph.trainable_variables == ("conv1d/kernel", *scores, "b")


def test_a_saver_may_rename_variables():
    graph = read_meta_graph(GAT2018 / "variations" / "model.meta").graph
    variables = SavedVariables(graph, Bundle(GAT2018 / "variations" / "model"))
    assert variables.key("encoder/conv1d_1/kernel") == "encoder/conv1d/kernel"


def test_an_input_that_does_not_exist(tmp_path):
    proto = schema.parse("GraphDef", b"")
    proto.node.add(name="y", op="Relu", input=["x:1"])
    (tmp_path / "graph.pb").write_bytes(proto.SerializeToString())
    with pytest.raises(FileError, match=r"graph\.pb is damaged: node 'y' reads 'x'"):
        read_graph(tmp_path / "graph.pb")
