"""The ops route, from a source with an op graph to a model."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from torchgat.convert.conversion import Conversion
from torchgat.convert.ids import columns_for, without_text
from torchgat.convert.ops.entry import Entry, make_entry
from torchgat.convert.ops.gradients import with_gradients_linked
from torchgat.convert.ops.inline import check_supported, schedule
from torchgat.convert.ops.interpreter import Interpreter
from torchgat.convert.ops.op import Op
from torchgat.convert.ops.signatures import choose_call
from torchgat.convert.ops.weights import Weights
from torchgat.errors import FileError, InputError, TorchGATError, UnsupportedError
from torchgat.limits import unpacking_budget
from torchgat.models.build import build
from torchgat.models.description import OUTPUT, Description
from torchgat.models.interface import Interface
from torchgat.models.program import Program
from torchgat.models.rewrite.steps import RANDOM_STEPS
from torchgat.models.served import attach_served
from torchgat.spec.served import Served
from torchgat.tfio.files import file_size
from torchgat.tfio.graph import Node
from torchgat.tfio.source import Source

_HALF = ("float16", "bfloat16")


@dataclasses.dataclass
class Import(Conversion):
    """`offered` has every input of the graph as it is before any recipe, also those that its results do not need."""

    offered: Interface | None = None
    parses_examples: bool = False
    pads: bool = False  # It has TF-GNN's padding, and so a limit on the size of a batch.
    origins: dict[str, Node] = dataclasses.field(default_factory=dict)  # By step, the node that it was made for.


def convert_ops(
    source: Source,
    signature: str | None = None,
    inputs: Mapping[str, str] | None = None,
    outputs: Mapping[str, str] | None = None,
) -> Import:
    inputs, outputs = inputs or {}, outputs or {}
    meta = source.meta_graph
    if meta is None:
        raise UnsupportedError(f"{source.path} is a {source.format}, which holds no op graph")
    for argument, names in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(names, Mapping) or not all(isinstance(text, str) for pair in names.items() for text in pair):
            raise InputError(f'{argument}: expected a mapping such as {{"x": "x:0"}}, found {names!r}')
    stored_bytes = file_size(meta.path) + (source.bundle.num_bytes if source.bundle else 0)
    budget = unpacking_budget(stored_bytes, f"{source.path}: bytes of its constants and variables")
    meta, program = with_gradients_linked(meta), Program()
    interpreter = Interpreter(meta.graph.functions, budget)
    op = Op(Node("input", "Placeholder", (), (), {}), program, interpreter)
    with _reading_signatures(source):
        call = choose_call(meta, signature, as_python=not inputs and not outputs)
        if meta.objects and not call.outputs and not outputs:
            raise UnsupportedError(
                f"{source.path} was saved without a signature or traces, so it holds no op graph of the model"
            )
        entry = make_entry(op, meta, call, source.keras_config, inputs, outputs)
        scheduled = schedule(entry.nodes, entry.outputs.values(), entry.fed)
    check_supported(scheduled, meta.graph.functions)

    weights = Weights(source, call.variables, entry.nodes, scheduled, budget)
    results = interpreter.evaluate(scheduled, entry.fed, list(entry.outputs.values()), program, weights)
    named = {key: op.tensor(value) for key, value in zip(entry.outputs, results, strict=True)}
    changed = [variable for variable in weights.variables.values() if variable.stored]
    writes = [op.emit("assign", variable.stored, variable.value, pure=False) for variable in changed]
    description = program.finish(named if entry.returns_dict else named[OUTPUT], entry.takes_dict, effects=writes)
    description = _with_entry(without_text(program, description), entry)

    kept = program.state_of(description)
    model = build(description, {name: torch.from_numpy(array) for name, array in kept.items()})
    columns = columns_for(program, description) if entry.spec else ()
    pads = entry.parses_examples and any("/pad_to_total_sizes" in node.name for node in scheduled)
    attach_served(model, Served(columns))
    half = any(node.attrs.get("T") in _HALF for node in scheduled)
    notes = ["TensorFlow computed in half precision; this model uses float32."] * half
    notes += ["The model changes its variables on each call, as it did in TensorFlow."] * bool(writes)
    if _draws_random_numbers(description):
        notes.append("The graph draws random numbers in eval mode too; feed its dropout rates as for inference.")
    notes += [f"Training will be refused, since {fault}." for fault in _gradient_faults(description.modules)]
    rows = [row for row in weights.rows if row.parameter in kept]
    ids = {key for column in program.columns for key in column.outputs}
    offered = {key: spec for key, spec in program.inputs.items() if key not in ids}
    interface = Interface(offered, entry.takes_dict, entry.fixed_sizes)
    return Import(model, "ops", rows, notes, half, None, interface, entry.parses_examples, pads, interpreter.origins)


@contextmanager
def _reading_signatures(source: Source) -> Iterator[None]:
    """A file's signatures and type specs are nested plain data of any form. The op rules run outside of this."""
    try:
        yield
    except TorchGATError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise FileError(f"{source.path}: its op graph is not consistent ({type(error).__name__}: {error})") from error


def _draws_random_numbers(description: Description) -> bool:
    """The file's ops do not tell: a branch for training is left out where its flag has a default."""
    steps = list(description.steps)
    for spec in _nested_modules(description.modules):
        for part in spec["parts"].values():
            steps += Description.from_plain(part).steps
    return any(step.kind == "function" and step.target in RANDOM_STEPS for step in steps)


def _gradient_faults(modules: Mapping[str, Any]) -> list[str]:
    return [spec["options"]["fault"] for spec in _nested_modules(modules) if "options" in spec]


def _nested_modules(modules: Mapping[str, Any]) -> Iterator[Any]:
    """Each of `modules`, and after it those of its branches and loop bodies."""
    for spec in modules.values():
        yield spec
        for part in spec["parts"].values():
            yield from _nested_modules(part["modules"])


def _with_entry(description: Description, entry: Entry) -> Description:
    for key, spec in description.inputs.items():
        if spec.dtype in ("string", "resource", "variant") or spec.dtype.startswith(("complex", "dtype")):
            raise UnsupportedError(
                f"the input {key} is not a dense array of numbers. "
                "Name a tensor after its preprocessing with inputs= (--input)."
            )
    used = {name for spec in description.inputs.values() for name in (*(spec.shape or ()), spec.below, spec.sums_to)}
    return dataclasses.replace(
        description,
        fixed_sizes={name: size for name, size in entry.fixed_sizes.items() if name in used},
        annotations={"graph": entry.spec.to_plain()} if entry.spec else {},
    )
