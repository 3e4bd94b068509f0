"""Models written as Python source."""

import ast
import inspect
import runpy
import subprocess
import sys
from collections import OrderedDict

import pytest
import safetensors.torch
import torch

import torchgat
from tests.convert.cases import assert_outputs
from tests.paths import FIXTURES, ROOT
from torchgat import TorchGATError, functional, nn
from torchgat.cli import main
from torchgat.export.source import standins
from torchgat.export.source.namespace import Namespace
from torchgat.models.build import build
from torchgat.models.description import Description, Input, Step
from torchgat.models.functions import FUNCTIONS
from torchgat.models.interface import interface_of
from torchgat.models.modules import MODULES, module_spec

CONVERTED = [
    *sorted(path for path in FIXTURES.glob("tfgnn/*/model.h5") if (path.parent / "expected.npz").exists()),
    FIXTURES / "tfgnn/batched/keras",
    FIXTURES / "gat2018/trained",
    FIXTURES / "ops/attention/saved",
    FIXTURES / "ops/stateful/saved",
    FIXTURES / "ops/corners/graph.pb",
    FIXTURES / "ops/sparse/graph.pb",
]


def ported(path, state):
    model = runpy.run_path(str(path))["Model"]()
    model.load_state_dict(state)
    return model.eval()


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    """Each converted model with its ported file, and one that `fit` made."""
    folder, found = tmp_path_factory.mktemp("ports"), {}
    for number, source in enumerate([*CONVERTED, FIXTURES / "format-1/best.ckpt"]):
        is_op_graph = source.is_relative_to(FIXTURES / "ops")
        if source.suffix == ".ckpt":
            model = torchgat.load(source)
        else:
            model = torchgat.from_tf(source, route="ops" if is_op_graph else "auto")
        example = torchgat.load_graph(source.parent / "graph.npz") if is_op_graph else None
        torchgat.export_python(model, folder / f"model_{number}.py", example)
        found[source] = model, folder / f"model_{number}.py"
    return found


def test_a_port_gives_tensorflows_numbers(ports):
    for source, (model, path) in ports.items():
        if source.is_relative_to(FIXTURES / "tfgnn"):
            interface, graph = interface_of(model), torchgat.load_graph(source.parent / "graph.npz")
            outputs = interface.call(ported(path, model.state_dict()), interface.prepare(graph))
            assert_outputs(outputs, source.parent, 1e-5)


def test_a_port_has_the_same_weights_and_freezes_the_same(ports):
    for model, path in ports.values():
        port = ported(path, model.state_dict())
        assert {name: weight.requires_grad for name, weight in port.named_parameters()} == {
            name: weight.requires_grad for name, weight in model.named_parameters()
        }
        torch.testing.assert_close(nn.regularization_loss(port), nn.regularization_loss(model))


def test_a_port_imports_only_public_names(ports):
    public = {"torchgat.nn": nn.__all__, "torchgat.functional": functional.__all__}
    for _, path in ports.values():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("torchgat"):
                assert {alias.name for alias in node.names} <= set(public[node.module])


@pytest.mark.parametrize("settings", [["--isolated"], ["--config", str(ROOT / "pyproject.toml")]])
def test_ports_pass_ruff(ports, settings):
    pytest.importorskip("ruff")
    paths = [str(path) for _, path in ports.values()]
    for command in (["check"], ["format", "--diff"]):
        arguments = [sys.executable, "-m", "ruff", *command, "--no-cache", *settings, *paths]
        done = subprocess.run(arguments, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout


def test_the_command_writes_what_a_person_would(tmp_path):
    stored = tmp_path / "m.safetensors"
    torchgat.save(torchgat.from_tf(FIXTURES / "tfgnn/batched/keras"), stored)
    main(["export", str(stored), "-o", str(tmp_path / "ported.py")])
    text = (tmp_path / "ported.py").read_text()
    assert "self.dense = Dense(3, 2)\n" in text
    assert "messages = self.graph_update_n_e(h, edge_index.flip(0), edge_attr=edge_attr)\n" in text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.safetensors", "ported.py"]
    model = ported(tmp_path / "ported.py", safetensors.torch.load_file(stored))
    graph = torchgat.load_graph(FIXTURES / "tfgnn/batched/graph.npz")
    assert_outputs({"output": model(**graph)}, FIXTURES / "tfgnn/batched", 1e-5)


def test_nested_layers_keep_their_options_and_float64(tmp_path):
    layers = {"first-one": nn.Dense(3, 4, activation=torch.nn.LeakyReLU(0.3)), "drop": torch.nn.Dropout(0.25)}
    model = torch.nn.Sequential(OrderedDict(layers)).double()
    assert torchgat.export_python(model, tmp_path / "m.py", {"input": torch.randn(5, 3).double()}) == 0
    port = ported(tmp_path / "m.py", model.state_dict())
    assert (port.drop.p, next(port.parameters()).dtype) == (0.25, torch.float64)


@pytest.mark.parametrize("name", MODULES)
def test_every_module_that_a_file_can_hold_has_a_public_name(name):
    namespace, scope = Namespace(), {}
    spelling = namespace.name_of(MODULES[name])
    exec("\n".join(namespace.import_lines()), scope)
    assert eval(spelling, scope) is MODULES[name]


def test_every_step_function_can_be_written_with_all_that_it_needs(tmp_path):
    pytest.importorskip("ruff")
    namespace = Namespace()
    names = [namespace.name_of(function) for function in FUNCTIONS.values()]
    (tmp_path / "all.py").write_text("\n".join([*namespace.import_lines(), *namespace.definitions(), *names]))
    arguments = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F", tmp_path / "all.py"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_the_standins_compute_what_their_originals_do():
    ids, rows = torch.tensor([0, 0, 2]), torch.tensor([[1.0, -2.0], [3.0, -4.0], [5.0, 6.0]])
    calls = {
        "checked_input": (rows, "rows", [-1, 2]),
        "ids_from_sizes": (torch.tensor([2, 0, 1]), 3),
        "ids_from_batch": (None, rows),
        "count_graphs": (ids,),
        "total_size": (ids,),
        "first_rows": (torch.tensor([0, 0, 1]), 2),
        "positions": (rows,),
        "narrow_product": (rows, rows.T, rows[:, 0]),
        "edge_sum": (rows, rows[:2], [rows, -rows], [ids, ids.flip(0)]),
        "append_loops": (torch.stack([ids, ids]), 3),
        "pool": (rows, ids, 4, "sum|mean|prod|max|min|max_no_inf|min_no_inf"),
    }
    own = {name for name, value in inspect.getmembers(standins) if inspect.getmodule(value) is standins}
    assert own & set(FUNCTIONS) == set(calls)
    for name, arguments in calls.items():
        torch.testing.assert_close(getattr(standins, name)(*arguments), FUNCTIONS[name](*arguments))


def test_names_from_a_file_stay_text(tmp_path):
    key = 'edges/a"""\nraise SystemExit # \\\'é/#source'
    steps = [Step("y", "function", "stack", [[{"$": f":{key}"}, {"$": f":{key}"}]])]
    description = Description({key: Input("float32", [key])}, True, steps=steps, result={key: {"$": "y"}})
    torchgat.export_python(build(description, {}), tmp_path / "m.py")
    assert ported(tmp_path / "m.py", {})({key: torch.ones(1)})[key].tolist() == [[1.0], [1.0]]


def test_control_flow_is_refused_by_name(tmp_path):
    model = torchgat.from_tf(FIXTURES / "ops/control-flow/saved", route="ops")
    with pytest.raises(TorchGATError, match=r"(If|While) at .* cannot be written as Python source"):
        torchgat.export_python(model, tmp_path / "m.py")
    assert list(tmp_path.iterdir()) == []


def test_the_runners_wrappers_are_left_out_of_names(tmp_path):
    name = "model_2_UNDERSCORE_TFGNN_RUNNER_BASE_MODEL_model_1_map_features_paper_dense"
    modules = {name: module_spec("Dense", in_channels=3, units=2)}
    steps = [Step("y", "module", name, [{"$": ":feat"}])]
    inputs, state = (
        {"feat": Input("float32", ["rows", 3])},
        {f"{name}.weight": torch.ones(2, 3), f"{name}.bias": torch.ones(2)},
    )
    description = Description(inputs, True, modules=modules, steps=steps, result={"$": "y"}, frozen=[f"{name}.bias"])
    torchgat.export_python(build(description, state), tmp_path / "m.py")
    port = ported(tmp_path / "m.py", state)
    assert port({"feat": torch.ones(1, 3)}).tolist() == [[4.0, 4.0]]
    assert not port.map_features_paper_dense.bias.requires_grad
    port.load_state_dict(port.state_dict())
