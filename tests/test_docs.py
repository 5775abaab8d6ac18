"""The manual's examples and links."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_documented_examples_run(page):
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})
    for link in re.findall(r"\]\(([^):#]+)[#)]", page.read_text()):
        assert (page.parent / link).exists()
