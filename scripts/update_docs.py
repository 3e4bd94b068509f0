"""Rewrites the table at the end of docs/ops.md from the code."""

from pathlib import Path

from torchgat.convert.ops.rules import supported_ops_table

HEADING = "## Supported ops\n"

page = Path(__file__).resolve().parents[1] / "docs" / "ops.md"
page.write_text(f"{page.read_text().partition(HEADING)[0]}{HEADING}\n{supported_ops_table()}")
