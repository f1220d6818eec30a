"""What the commands print, and what --json and --csv hold."""

import csv
import json
import shlex
import unicodedata
from pathlib import Path

import pytest

from ortops.report.text import as_table, fitted
from tests.support import reports
from tests.support.command import ortops_command
from tests.support.reports import FAULT, LONG, ODD, SHOWN

JUDGING = (*reports.PAGED, reports.fix)


@pytest.fixture(autouse=True)
def terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


def widest(text):
    return max(
        sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in line)
        for line in text.splitlines()
    )


@pytest.mark.parametrize("case", JUDGING)
def test_a_report_fits_80_columns_and_names_the_fault_first_and_whole(case):
    text = ortops_command(*case(LONG, FAULT)).stdout
    named = [name for line in text.splitlines() for name in LONG if name in line]
    assert widest(text) <= 80
    assert named[0] == LONG[FAULT]


@pytest.mark.parametrize("columns", [80, 100, 200])
def test_shapes_fit_the_terminal_and_leave_out_nothing(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = ortops_command(*reports.shapes(LONG, FAULT)).stdout
    assert widest(text) <= columns
    assert [word for word in text.split() if "/" in word] == LONG
    assert text.count("[1, 4, 6, 5]") == 2 * 41


@pytest.mark.parametrize(
    ("case", "fault", "key", "rest"),
    [
        (reports.compare, FAULT, "rows", "and 2 more that fail, 26 more that pass"),
        (reports.precision, 0, "troubles", "and 27 more"),
        (reports.layers, FAULT, "layers", "and 28 more"),
        (reports.check, 39, "findings", "and 31 more"),
    ],
)
def test_what_a_table_leaves_out_is_counted_and_is_in_the_json(case, fault, key, rest):
    arguments = case(LONG, fault)
    text, whole = ortops_command(*arguments).stdout, ortops_command(*arguments, "--json").stdout
    assert f"{rest}; --json" in text
    assert {each["node"] for each in json.loads(whole)[key]} >= set(LONG[:-1])


def test_the_csv_has_every_tensor_and_every_measure():
    ortops_command(*reports.compare(LONG, FAULT), "--csv", "all.csv")
    rows = list(csv.DictReader(Path("all.csv").read_text("utf-8-sig").splitlines()))
    assert [row["node"] for row in rows] == LONG
    assert [bool(row["failures"]) for row in rows] == [False] * 30 + [True] * 10
    assert {"cosine", "euclidean", "divergence", "mean_relative", "not_finite"} < rows[0].keys()
    measures = [float(rows[FAULT][name]) for name in ("max_error", "rmse", "outliers")]
    assert measures == pytest.approx([9, 9 / 120**0.5, 1])


def test_no_name_in_the_csv_is_a_formula():
    ortops_command(*reports.compare(ODD, 0), "--csv", "all.csv")
    with Path("all.csv").open(encoding="utf-8-sig", newline="") as file:
        names = [row["node"] for row in csv.DictReader(file)]
    formulas = ("=1+1", "+1", "-1", "@SUM(1,1)", "\t=1")
    assert names == [f"'{name}" if name in formulas else name for name in ODD]


@pytest.mark.parametrize("case", [*JUDGING, reports.shapes])
@pytest.mark.parametrize("place", [1, 3, 4, 10, 11])
def test_names_stay_text_in_the_terminal(case, place):
    arguments = case(["first", ODD[place], "last"], 1)
    done = ortops_command(*arguments)
    assert SHOWN[place] in done.output
    assert all(line.isprintable() for line in done.output.split("\n"))
    assert widest(done.stdout or " ") <= 80


@pytest.mark.parametrize("case", [reports.layers, reports.check, reports.check_cann, reports.fix])
def test_a_name_cannot_start_a_line_of_its_own(case):
    text = ortops_command(*case(["first", "a\nPASS", "last"], 1)).stdout
    assert text.count("PASS") == text.count("a\\nPASS") > 0


@pytest.mark.parametrize("case", [*JUDGING, reports.shapes])
def test_json_has_names_as_they_are(case):
    text = ortops_command(*case(["first", ODD[10], "last"], 1), "--json").stdout
    assert json.loads(text) and json.dumps(ODD[10]) in text


def test_a_name_is_cut_only_if_it_is_wider_than_the_terminal():
    lines = as_table(("kind", "node", "n"), [("whole", "a" * 78, 1), ("cut", "b" * 90, 2)])
    assert lines.split("\n", 2)[2].split() == [
        "whole",
        "a" * 78,
        "1",
        "cut",
        "b" * 80,
        "b" * 10,
        "2",
    ]


def test_a_broken_command_or_list_means_the_same_when_it_is_pasted():
    words = ["atc", *(f"--option{n}=it's a b" for n in range(9))]
    command, names = fitted(f"  {shlex.join(words)}"), fitted(f"  {json.dumps(words)}")
    assert max(widest(command), widest(names)) <= 80
    assert shlex.split(command.replace("\\\n", "")) == json.loads(names) == words


def test_in_a_pipe_the_verdict_is_one_line(monkeypatch):
    monkeypatch.setenv("COLUMNS", "")
    monkeypatch.setattr("sys.__stdout__", None)
    arguments = reports.compare(LONG, FAULT)
    verdict = json.loads(ortops_command(*arguments, "--json").stdout)["verdict"]
    assert len(verdict) > 80
    assert ortops_command(*arguments).stdout.splitlines()[-1] == verdict
