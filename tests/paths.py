"""Where test files are. The shared corpus and data sets are optional; the fixtures are committed."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
CORPUS = ROOT.parent / "shared" / "tf-corpus"
DATA = ROOT.parent / "shared" / "data"

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="no ../shared/tf-corpus")
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="no ../shared/data")
