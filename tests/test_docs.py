"""Runs the code in the manual, and follows its links."""

import re
import shlex
import shutil

import pytest

from tests.support.command import ortops_command
from tests.support.routes import ROOT, python

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") or blocks(p, "sh")])
def test_the_code_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "graphs", tmp_path / "graphs")
    monkeypatch.chdir(tmp_path)
    if code := "".join(blocks(page, "python")):
        python(f"import os, sys\nos.chdir(sys.argv[1])\n{code}", tmp_path)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("ortops "):
            done = ortops_command(*shlex.split(line, comments=True)[1:])
            assert done.exit_code == 0, f"{line}\n{done.output}"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([\w./-]+)(?:#[\w-]+)?\)", PAGES[page].read_text())
    assert [each for each in targets if not (PAGES[page].parent / each).exists()] == []
