"""Nested lists, tuples and mappings, walked as `tf.nest` walks them: mappings in sorted key order."""

from collections.abc import Callable, Mapping, MappingView, Sequence
from typing import Any

from torch.utils import _pytree as pytree

from torchgat.errors import InputError

_SEQUENCES = list | tuple | range | MappingView


def flatten(structure: Any) -> list[Any]:
    """The leaves of `structure`, None included. {"b": 1, "a": (2, 3)} gives [2, 3, 1]."""
    if not _is_nested(structure):
        return [structure]
    return [leaf for child in _children(structure).values() for leaf in flatten(child)]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The inverse of `flatten`: `structure`, with its leaves replaced by `flat_sequence`."""
    count = len(flatten(structure))
    if len(flat_sequence) != count:
        raise InputError(f"pack_sequence_as: the structure has {count} leaves, found {len(flat_sequence)} values")
    leaves = iter(flat_sequence)
    return map_structure(lambda _: next(leaves), structure)


def map_structure(fn: Callable[..., Any], *structures: Any, check_types: bool = True) -> Any:
    """Apply `fn` to the matching leaves of equal structures; the result has the first one's types.

    `map_structure(operator.add, {"a": [1, 2]}, {"a": [10, 20]})` gives {"a": [11, 22]}.
    With `check_types=False` a list matches a tuple.
    """
    if not structures:
        raise InputError("map_structure: expected at least one structure")
    for other in structures[1:]:
        _check_same(structures[0], other, check_types, "structure")
    return _map(fn, structures)


def _map(fn: Callable[..., Any], structures: Sequence[Any]) -> Any:
    first = structures[0]
    if not _is_nested(first):
        return fn(*structures)
    branches = [_children(structure) for structure in structures]
    mapped = {key: _map(fn, [branch[key] for branch in branches]) for key in branches[0]}
    values = [mapped[key] for key in first] if isinstance(first, Mapping) else list(mapped.values())
    if isinstance(first, range | MappingView):
        return values
    if pytree.tree_is_leaf(first):  # A subclass that pytree has no rule for.
        return type(first)(dict(zip(first, values, strict=True)) if isinstance(first, Mapping) else values)
    return pytree.tree_unflatten(values, _one_level(first)[1])


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | _SEQUENCES) or not pytree.tree_is_leaf(value)


def _one_level(structure: Any) -> tuple[list[Any], pytree.TreeSpec]:
    return pytree.tree_flatten(structure, is_leaf=lambda node: node is not structure)


def _children(structure: Any) -> dict[Any, Any]:
    if not isinstance(structure, Mapping):
        items: Any = structure if isinstance(structure, _SEQUENCES) else _one_level(structure)[0]
        return dict(enumerate(items))
    try:
        return {key: structure[key] for key in sorted(structure)}
    except TypeError as error:
        raise InputError(f"a structure's keys must be sortable, found {list(structure)}") from error


def _check_same(first: Any, other: Any, check_types: bool, path: str) -> None:
    if not _is_nested(first) and not _is_nested(other):
        return
    same = _is_nested(first) and _is_nested(other) and list(_children(first)) == list(_children(other))
    if same and check_types and not (isinstance(first, Mapping) and isinstance(other, Mapping)):
        same = type(first).__name__ == type(other).__name__
    if not same:
        raise InputError(f"map_structure: mismatch at {path}: {_outline(first)} against {_outline(other)}")
    for (key, left), right in zip(_children(first).items(), _children(other).values(), strict=True):
        _check_same(left, right, check_types, f"{path}[{key!r}]")


def _outline(value: Any) -> str:
    if not _is_nested(value):
        return "a leaf"
    keys = list(_children(value))
    return f"a {type(value).__name__} " + (f"with keys {keys}" if isinstance(value, Mapping) else f"of {len(keys)}")
