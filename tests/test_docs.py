"""Runs the code in the manual, and follows its links."""

import re
import shutil

import pytest

from tests.support.manual import PAGES, assert_shown, blocks, follow
from tests.support.routes import ROOT

# The guide needs PyTorch, so `tests/interop` has it.
WITH_CODE = [p for p in PAGES if blocks(p, "(?:python|sh|console)") and p != "guide.md"]


@pytest.mark.parametrize("page", WITH_CODE)
def test_the_code_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "graphs", tmp_path / "graphs")
    monkeypatch.chdir(tmp_path)
    follow(page, tmp_path)


@pytest.mark.parametrize("shown", ["3 nodes\n...\nFAIL", "4 nodes", "PASS\n...\n3 nodes"])
def test_other_output_is_noticed(shown):
    with pytest.raises(AssertionError):
        assert_shown(shown, "3 nodes\nPASS")


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (name or page)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
