"""From the `--data.*` flags to the one reader that they name."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torchgat.data.graphs import GraphData
from torchgat.errors import InputError

# The flags that belong to each source. The first names it.
SOURCES = {
    "dataset": ("dataset", "options"),
    "npz": ("npz", "ends"),
    "records": ("records", "schema", "root_set"),
    "nodes": ("nodes", "edges", "graphs", "columns", "undirected", "scale"),
}
DEFAULT_DATA_ROOT = "data"
_PATH_FLAGS = ("root", "npz", "records", "schema", "nodes", "edges", "graphs")


def source_of(flags: Mapping[str, Any]) -> str:
    given = [source for source in SOURCES if flags.get(source) is not None]
    if not given:
        raise InputError(
            "data.dataset: missing; give --data.dataset NAME, --data.nodes with --data.edges, --data.npz, "
            "--data.records, or a config such as --config cora"
        )
    if len(given) > 1:
        raise InputError(f"data.{given[0]} and data.{given[1]}: both are set; set one of them to null")
    for source, names in SOURCES.items():
        if source != given[0] and (stray := [name for name in names if flags.get(name) is not None]):
            raise InputError(f"data.{stray[0]}: goes with data.{source}, but the data comes from data.{given[0]}")
    return given[0]


def read_source(flags: Mapping[str, Any], encoding: dict[str, Any] | None, like: dict[str, Any] | None) -> GraphData:
    """`like` is what a converted model takes from records. Readers are imported on use, as some are slow to load."""
    source = source_of(flags)
    shared = {"label": flags["label"], "kind": flags["task"], "encoding": encoding}
    if source == "dataset":
        from torchgat.data.datasets import read_dataset

        return read_dataset(flags["dataset"], flags["root"], flags["options"], **shared)
    if source == "npz":
        from torchgat.data.npz import read_npz

        return read_npz(flags["npz"], ends=flags["ends"], **shared)
    if source == "records":
        from torchgat.data.records import read_examples

        return read_examples(flags["records"], flags["schema"], like=like, root=flags["root_set"], **shared)
    from torchgat.data.tables import read_tables

    if flags["edges"] is None:
        raise InputError("data.edges: missing; data.nodes needs a table of edges too")
    choices = {"columns": flags["columns"], "undirected": bool(flags["undirected"]), "scale": flags["scale"]}
    return read_tables(flags["nodes"], flags["edges"], flags["graphs"], **choices, **shared)


def with_absolute_paths(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _absolute(value) if name in _PATH_FLAGS else value for name, value in flags.items()}


def locations_in(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that are set and decide which files a run opens. Each set or split counts as a flag of its own."""
    absolute = with_absolute_paths(flags)
    locations: dict[str, Any] = {}
    for name in ("dataset", "options", *_PATH_FLAGS):
        if name in _PATH_FLAGS and isinstance(absolute[name], dict):
            locations |= {f"{name}.{key}": value for key, value in absolute[name].items()}
        elif absolute[name] is not None:
            locations[name] = absolute[name]
    return locations


def paths_in(flags: Mapping[str, Any]) -> Iterator[str]:
    pending = [flags.get(name) for name in _PATH_FLAGS]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield str(Path(value).expanduser())
        elif isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value


def _absolute(value: Any, nested: bool = False) -> Any:
    if isinstance(value, str):
        return str(Path(value).expanduser().absolute())
    if isinstance(value, list):
        return [_absolute(item) for item in value]
    if isinstance(value, dict):  # By set or split. Inside that, a table's "path" stands among its column choices.
        return {key: _absolute(item, True) if not nested or key == "path" else item for key, item in value.items()}
    return value
