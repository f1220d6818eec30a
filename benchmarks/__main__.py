"""Runs the suites that are named, or all. With `--write`, also updates docs/performance.md."""

import re
import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt

import ortops
from benchmarks import (
    blocks,
    comparing,
    compiling,
    core,
    language,
    porting,
    precision,
    quantised,
    quantising,
    scale,
    vision,
)
from benchmarks.harness import Row

SUITES = {
    suite.__name__: suite
    for suite in (
        core.random,
        core.col2im,
        core.movement,
        core.bridge,
        scale.opening,
        scale.starting,
        scale.nodes,
        compiling.compiling,
        porting.porting,
        comparing.comparing,
        comparing.dumping,
        scale.memory,
        vision.detection,
        quantised.resnet,
        quantised.transformers,
        quantising.quantising,
        language.language,
        language.attention,
        blocks.blocks,
        precision.precision,
    )
}
PAGE = Path(__file__).parents[1] / "docs/performance.md"
HEADER = "| Work | Peer | Ours | Ratio | Target |\n|---|---|--:|--:|--:|\n"
_FIGURES = re.compile(r"^\| (.+?) \|.*\| ([\d.e-]+) \| ([\d.]+)(?:, missed)? \|$", re.MULTILINE)


def line(row: Row) -> str:
    target = "" if row.target is None else f"{row.target:g}"
    if row.target is not None and row.ratio > row.target:
        target += ", missed"
    ours = f"{row.ours:.0f}" if row.ours >= 100 else f"{row.ours:.3g}"
    return f"| {row.work} | {row.peer} | {ours} {row.unit} | {row.ratio:.3g} | {target} |\n"


def plot(page: str) -> None:
    """Each ratio on the page that has a target, beside that target."""
    names, ratios, targets = zip(*reversed(_FIGURES.findall(page)), strict=True)
    figure, axes = plt.subplots(figsize=(9, 0.28 * len(names) + 1), layout="constrained")
    rows = range(len(names))
    axes.scatter(list(map(float, targets)), rows, marker="|", s=160, color="#888", label="target")
    axes.scatter(list(map(float, ratios)), rows, color="#1f6fb4", label="measured")
    axes.set_yticks(rows, [name.replace("`", "") for name in names], fontsize=8)
    axes.set(xscale="log", xlabel="ours over the peer's (lower is better)", ylim=(-1, len(names)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="y", color="#eee")
    axes.set_axisbelow(True)
    axes.legend(loc="upper right")
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)


def main(arguments: list[str]) -> None:
    warnings.simplefilter("ignore", ortops.OrtOpsWarning)
    names = [each for each in arguments if each != "--write"] or list(SUITES)
    if unknown := set(names) - SUITES.keys():
        sys.exit(f"unknown suites {sorted(unknown)}; there are {list(SUITES)}")
    print(HEADER, end="")
    for name in names:
        table = HEADER
        for row in SUITES[name]():
            print(line(row), end="", flush=True)
            table += line(row)
        if "--write" in arguments:
            before, mark, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
            PAGE.write_text(before + mark + table + re.sub(r"\A(\|.*\n)*", "", rest))
    if "--write" in arguments:
        plot(PAGE.read_text())


main(sys.argv[1:])
