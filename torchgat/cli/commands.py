"""The commands that work on model files."""

from pathlib import Path
from typing import Any

import torchgat
from torchgat.atomic import check_local, check_output
from torchgat.cli.printing import print_table, printable
from torchgat.errors import InputError

# For each suffix, the function and the options that it takes.
_EXPORTERS = {
    ".onnx": ("export_onnx", {"attention", "optimize_for", "raw"}),
    ".pt": ("export_torchscript", {"attention"}),
    ".pt2": ("export_program", {"attention"}),
    ".py": ("export_python", set()),
}


def inspect(source: Path, architecture: bool, root: str | None) -> None:
    from torchgat.convert.architecture.draft import draft_architecture
    from torchgat.convert.inspection import inspect_file
    from torchgat.tfio.source import open_source

    if architecture:
        print(draft_architecture(open_source(source), root), end="")
        return
    contents = inspect_file(source, root)
    print(f"{printable(str(source))}: {contents.format}")
    for header, rows in contents.tables.items():
        if rows:
            print()
            print_table(header, rows)
    _print_notes(contents.notes)


def convert(source: Path, output: Path, check: list[Path] | None, tolerance: float | None, **options: Any) -> None:
    if output.suffix.lower() != ".safetensors":
        raise InputError(f"-o {output}: expected a .safetensors file; `torchgat export` writes other formats from that")
    check_output(output, [source])

    from torchgat.convert.api import convert

    options |= {name: dict(options[name] or ()) for name in ("inputs", "outputs")}
    switches = {"true": True, "false": False}
    options["assume"] = {name: switches.get(value.lower(), value) for name, value in options["assume"] or ()}
    conversion = convert(source, **options)
    if check:
        from torchgat.cli.check import check_against_tensorflow

        conversion.notes.append(check_against_tensorflow(conversion, check[0], check[1], tolerance))
    torchgat.save(conversion.model, output)
    print_table(
        ("TensorFlow weight", "shape", "torchgat parameter"),
        ((row.tf_name, list(row.shape), row.parameter) for row in conversion.weights),
    )
    _print_notes([conversion.fallback, *conversion.notes] if conversion.fallback else conversion.notes)
    count = sum(weight.numel() for weight in conversion.model.parameters())
    print(f"\nWrote {output}: {count:,} parameters.")


def export(source: Path, output: Path, example: Path | None, **options: Any) -> None:
    if output.suffix.lower() not in _EXPORTERS:
        raise InputError(f"-o {output}: the suffix picks the format; expected one of {', '.join(_EXPORTERS)}")
    exporter, accepted = _EXPORTERS[output.suffix.lower()]
    options = {name: value for name, value in options.items() if value}
    if unfit := sorted(set(options) - accepted):
        suffixes = " or ".join(suffix for suffix, (_, names) in _EXPORTERS.items() if unfit[0] in names)
        raise InputError(f"--{unfit[0].replace('_', '-')}: works with {suffixes}, not with {output.suffix}")
    check_local(output)
    if output.resolve() == source.resolve():
        raise InputError(f"-o {output}: that is the model being exported")
    model = torchgat.load(source)
    difference = getattr(torchgat, exporter)(model, output, example and torchgat.load_graph(example), **options)
    print(f"Wrote {output}. On a test graph it differs from PyTorch by {difference:.1e}.")

    from torchgat.cli.exported import what_it_takes

    _print_notes(what_it_takes(model, output, options.get("raw", False), options.get("optimize_for")))


def explain(source: Path, output: Path, data_flags: list[str], **options: Any) -> None:
    from torchgat.train.flags import Request

    if output.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"-o {output}: expected a .png or .svg file")
    check_output(output, [source])
    weights = "--ckpt_path" if source.suffix.lower() == ".ckpt" else "--model.init_from"
    request = Request.from_flags("predict", [*data_flags, weights, str(source)])
    request.check_quickly()

    from torchgat.cli.explain import run

    run(request, output=output, **options)


def _print_notes(notes: list[str]) -> None:
    if notes:
        print("", *map(printable, notes), sep="\n")
