from pathlib import Path


def run(output: Path | None) -> None: ...
