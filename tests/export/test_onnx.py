import onnx
import onnxruntime
import pytest
import torch

import torchgat
from tests.export.graphs import awkward_graphs
from tests.paths import FIXTURES, ROOT
from torchgat import TorchGATError
from torchgat.export.portable import einsum_without_einsum
from torchgat.models.compare import largest_difference
from torchgat.nn import GAT, EinsumDense, GATv2Conv

MODELS = {
    "converted": lambda: torchgat.from_tf(FIXTURES / "tfgnn/two-layers/keras"),
    "2018": lambda: GAT(4, 3, conv="gat", add_self_loops=True, residual=True, norm="batch", dropout=0.5),
}


class Net(torch.nn.Module):
    def __init__(self, finish=None):
        super().__init__()
        self.conv, self.head, self.finish = GATv2Conv(4, 2, 3), EinsumDense("...ik,ki->...i", (2, 3), 2), finish

    def forward(self, x, edge_index):
        h = self.head(self.conv(x, edge_index).view(-1, 2, 3))
        return self.finish(h, edge_index) if self.finish else h


@pytest.mark.parametrize("name", MODELS)
def test_one_file_serves_every_graph(name, tmp_path):
    model = MODELS[name]().train()
    torchgat.export_onnx(model, path := tmp_path / "m.onnx")
    assert model.training
    assert list(tmp_path.iterdir()) == [path]
    assert str(ROOT).encode() not in path.read_bytes()
    assert not {node.op_type for node in onnx.load(path).graph.node} & {"Einsum", "ScatterND"}
    session = onnxruntime.InferenceSession(path)
    assert [(i.name, i.shape) for i in session.get_inputs()] == [("x", ["nodes", 4]), ("edge_index", [2, "edges"])]
    for kind, graph in awkward_graphs(4).items():
        (found,) = session.run(["output"], {key: value.numpy() for key, value in graph.items()})
        assert largest_difference({"output": torch.tensor(found)}, torchgat.predict(model, graph))[0] < 1e-4, kind


def test_a_module_of_the_users_own_needs_an_example(tmp_path):
    with pytest.raises(TorchGATError, match="pass an example"):
        torchgat.export_onnx(Net(), tmp_path / "m.onnx")
    torchgat.export_onnx(Net(), tmp_path / "m.onnx", example=awkward_graphs(4)["no edges"])
    assert "Einsum" not in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}


@pytest.mark.parametrize(
    ("finish", "cause"),
    [
        (lambda h, _: h + torch.compiler.is_exporting(), "differs from PyTorch"),
        (lambda h, edges: h.index_add(0, edges[1], h[edges[0]]), "several threads"),
    ],
)
def test_a_wrong_file_is_not_written(finish, cause, tmp_path):
    (path := tmp_path / "m.onnx").write_text("earlier")
    with pytest.raises(TorchGATError, match=cause):
        torchgat.export_onnx(Net(finish), path, example=awkward_graphs(4)["hubs"])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ik,ki->...i", [(5, 4, 2, 3), (3, 2)]),
        ("abc,cde->abde", [(0, 2, 3), (3, 4, 5)]),
        ("...hv,hvc->...hc", [(5, 2, 3), (2, 3, 4)]),
        ("...j,...j->...", [(5, 2, 3), (5, 1, 3)]),
        ("iji,jk,kl", [(2, 3, 2), (3, 4), (4, 2)]),
        ("Ab,cd->dA", [(2, 3), (4, 5)]),
    ],
)
def test_einsum_is_spelled_without_einsum(equation, shapes):
    operands = [torch.randn(shape) for shape in shapes]
    torch.testing.assert_close(einsum_without_einsum(equation, operands), torch.einsum(equation, *operands))
