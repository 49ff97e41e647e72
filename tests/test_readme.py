"""The README and the docs agree with the published board and with one another."""

import json
import re

import pytest

from tools.readme_tables import BOARD, README, with_tables

PAGES = [README, *sorted(README.with_name("docs").glob("*.md"))]


def test_the_readmes_tables_are_the_boards():
    text, rows = README.read_text("utf-8"), json.loads(BOARD.read_bytes())["rows"]
    assert with_tables(text, rows) == text != with_tables(text, []), "run `python -m tools.readme_tables`"


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
