"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

from trajbench.harness.suite import plan

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, request):
    text = page.read_text(encoding="utf-8")
    if page.parent.name == "tutorials":
        request.getfixturevalue("public_data")
        request.addfinalizer(lambda: pyplot.close("all"))
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL)), {"__name__": "__main__"})
    for suite in re.findall(r"```toml\n(.*?)```", text, flags=re.DOTALL):
        (tmp_path / "suite.toml").write_text(suite, encoding="utf-8")
        plan(tmp_path / "suite.toml")
    for target, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", text):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), flags=re.MULTILINE
            )
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
