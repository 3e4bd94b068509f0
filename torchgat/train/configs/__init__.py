"""The configs that `--config NAME` finds."""

from pathlib import Path

from torchgat.errors import FileError


def find_config(name: str) -> Path:
    """The file `name` if there is one, and otherwise the packaged config of that name."""
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    packaged = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}
    if name not in packaged:
        raise FileError(f"--config {name}: no such file, and not a packaged config ({', '.join(packaged)})")
    return packaged[name]
