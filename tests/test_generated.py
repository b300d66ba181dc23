"""The committed files that `scripts/generate` writes."""

import pytest

from scripts.generators import NAMES, generate
from tests.support.places import program


@pytest.mark.parametrize("name", NAMES)
def test_the_generated_files_are_current(name):
    if name == "manifests":
        program("helm4")
    files = generate(name)
    assert files
    assert [path.name for path, text in files.items() if path.read_text() != text] == [], "run scripts/generate"
