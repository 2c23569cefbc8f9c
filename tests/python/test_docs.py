"""The README and the pages of docs/ lead where they say."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(ROOT.glob("docs/*.md"))

pytestmark = pytest.mark.skipif(not PAGES, reason="needs the sources")


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links_of(page):
    """Each as a file and a heading's anchor, which may be empty."""
    links = (link.partition("#") for link in re.findall(r"\]\(([^):\s]+)\)", prose_of(page)))
    return [((page.parent / (file or page.name)).resolve(), anchor) for file, _, anchor in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.name)
def test_every_link_has_its_target(page):
    for file, anchor in links_of(page):
        assert file.exists()
        assert not anchor or anchor in anchors_of(file)


def test_the_readme_lists_every_page():
    assert set(PAGES) <= {file for file, _ in links_of(ROOT / "README.md")}
