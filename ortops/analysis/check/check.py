"""`check`: everything that is wrong with a model, in one go."""

import warnings
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from ortops.analysis.check.runtime_rules import RuntimeRules
from ortops.analysis.out_nodes import up_to_out_nodes
from ortops.cann.analysis import Analysis
from ortops.cann.command import with_model
from ortops.cann.fixing import obstacles
from ortops.cann.opening import opened
from ortops.cann.options import Options
from ortops.cann.releases import format_releases
from ortops.cann.rule import Rule
from ortops.cann.target import RuleMatch
from ortops.definition.nesting import all_nodes
from ortops.definition.notes import Severity
from ortops.errors import InputError, InternalError, OrtOpsWarning
from ortops.model.collector import collector_paused
from ortops.model.graph import label
from ortops.model.io.load import ModelSource, load, path_of
from ortops.model.passes.inline import inline
from ortops.progress import counted
from ortops.shapes.input_ranges import InputRanges
from ortops.shapes.named_sizes import Dims

TARGETS = ("onnxruntime", "cann")

_EFFECTS = {"refused": "ATC refuses it", "misread": "ATC reads it differently"}
_LIKELY_EFFECTS = {"refused": "ATC may refuse it", "misread": "ATC may read it differently"}


@dataclass(frozen=True)
class Finding:
    """One thing that `check` has to say of a node or of the model."""

    severity: Severity
    node: str
    """The node's name. Empty if the finding concerns the whole model."""
    operator: str
    message: str
    advice: str
    rule: str = ""
    """A name that stays the same from release to release."""
    effect: Literal["refused", "misread", "slow", ""] = ""
    """What ATC does with the node. Empty for a mere note, and for ONNX Runtime."""
    mendable: bool = False
    """Whether `fix` mends it."""
    releases: tuple[str, ...] = ()
    """Those of the judged releases of CANN that it holds for, such as ("9.0", "9.1")."""

    def __str__(self) -> str:
        where = f"node '{self.node}' ({self.operator})" if self.node else "the model"
        return f"{self.severity}: {where}: {self.message}; {self.advice}"


F = TypeVar("F", bound=Finding)


def check(
    model: ModelSource,
    target: Literal["onnxruntime", "cann"] = "onnxruntime",
    *,
    soc: str | None = None,
    input_shape: str | InputRanges | None = None,
    input_format: str | None = None,
    dynamic_batch_size: str | None = None,
    dynamic_image_size: str | None = None,
    dynamic_dims: str | None = None,
    cann: str | None = None,
    precision_mode: str | None = None,
    dims: Dims | None = None,
) -> list[Finding]:
    """All findings, in the order of the nodes. Only a file that cannot be read raises.

    For "onnxruntime", an error is what ortops cannot run, and a warning what only ortops runs.

    For "cann", a finding is something that Huawei's compiler, ATC, refuses or reads differently. It
    is an error where that is certain, and a warning where it is likely. The keywords are ATC's
    options of those names, with values in ATC's spelling, and `cann` is its version. They default to
    what `fix` has recorded in the model, and else to an Ascend310P3 with CANN 8.0 to 9.1. `dims` gives
    every axis of a name a size, a range as a tuple, or gears as a list.
    """
    if target not in TARGETS:
        raise InputError(f"target is {target!r}, expected 'onnxruntime' or 'cann'")
    options = Options(
        soc=soc,
        input_shape=input_shape,
        input_format=input_format,
        dynamic_batch_size=dynamic_batch_size,
        dynamic_image_size=dynamic_image_size,
        dynamic_dims=dynamic_dims,
        cann=cann,
        precision_mode=precision_mode,
        dims=dims,
    )
    if target == "cann":
        return check_for_atc(model, options)[0]
    if options != Options():
        raise InputError("the chip and the shapes are ATC's options; they need the target cann")
    with quietly(), collector_paused():
        return list(_runtime_findings(model))


@collector_paused()
def check_for_atc(model: ModelSource, options: Options) -> tuple[list[Finding], Options]:
    """The findings, and the options as the model's record completes them."""
    with quietly():
        file = opened(up_to_out_nodes(model, options.further), options)
        analysis = Analysis(file.model, file.options)
        found = _reported([*file.found, *analysis.found], file.spared)
        # `obstacles` may change the model, so the nodes are named first.
        places = list(map(place_of, found))
        reasons = obstacles(analysis, found)
    findings = (_cann_finding(*x, file.options) for x in zip(found, places, reasons, strict=True))
    return about(path_of(model), findings), file.options


def about(path: Path | None, findings: Iterable[F]) -> list[F]:
    """The findings, with the model's path in the commands that they advise."""
    return [replace(each, advice=with_model(each.advice, path)) for each in findings]


@contextmanager
def quietly() -> Iterator[None]:
    """What would be warned of comes back as findings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OrtOpsWarning)
        yield


def _reported(found: Iterable[RuleMatch], spared: Container[Rule] = ()) -> list[RuleMatch]:
    return [each for each in found if each.pattern.effect != "tidy" and each.pattern not in spared]


def place_of(found: RuleMatch) -> tuple[str, str]:
    """The name and the operator of its node."""
    node = found.diagnostic.node
    return (label(node), node.op_type) if node else ("", "")


def cann_findings(
    found: Iterable[RuleMatch], obstacle: Callable[[RuleMatch], str], options: Options
) -> list[Finding]:
    """The findings to report. `obstacle` tells why `fix` cannot fix one."""
    return [_cann_finding(x, place_of(x), obstacle(x), options) for x in _reported(found)]


def _cann_finding(
    found: RuleMatch, place: tuple[str, str], obstacle: str, options: Options
) -> Finding:
    (rule, diagnostic), (node, operator) = found, place
    severity: Severity = "error" if rule.is_error(diagnostic) else "warning"
    releases = diagnostic.releases
    if rule.effect != "refused" and rule.effect != "misread":
        return Finding(
            severity, node, operator, diagnostic.what, obstacle, rule.name, releases=releases
        )
    effect = (_EFFECTS if rule.is_error(diagnostic) else _LIKELY_EFFECTS)[rule.effect]
    advice = f"`ortops fix` cannot mend it: {obstacle}" if obstacle else "`ortops fix` mends it"
    if releases != options.releases:
        effect += f" in CANN {format_releases(releases)}"
    if diagnostic.open:
        effect += ", depending on the sizes"
    message = f"{effect}: {diagnostic.what}"
    return Finding(
        severity, node, operator, message, advice, rule.name, rule.effect, not obstacle, releases
    )


def _runtime_findings(source: ModelSource) -> Iterator[Finding]:
    model = load(source)
    inline(model, model.functions.keys())
    rules = RuntimeRules(model)
    for note in rules.of_model():
        yield Finding(note.severity, "", "", note.cause, note.advice, note.rule)
    for node in counted(all_nodes(model.graph), "nodes"):
        where = (label(node), node.op_type)
        try:
            for note in rules.of_node(node):
                yield Finding(note.severity, *where, note.cause, note.advice, note.rule)
        except InternalError as bug:
            raise bug.at(*where) from bug.__cause__
        except InputError:  # The rules of a node that is faulty anyway may stumble over that.
            continue
