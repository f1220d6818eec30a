"""What a rule of Huawei's compiler is, and the table of all rules."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from ortops.cann.context import LoadedFile, RuleContext
from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.options import Options
from ortops.cann.releases import RELEASES, Releases, shared_releases
from ortops.definition import Builder
from ortops.rewrite.draft import Results
from ortops.rewrite.patterns import Diagnostic, Diagnostics, Match, Operators, Pattern, Unfixable

Effect = Literal["refused", "misread", "note", "tidy", "slow"]
"""A note is no obstacle to compiling. `check` does not report what `fix` merely tidies, or what is slow."""

Computes = Mapping[str, Any] | Callable[[Builder, RuleDraft], Results]
"""What the chip computes instead: the node with other attributes, where None removes one, or a formula."""
PARSER = "`ge`, `onnx_parser.cc`"
TREE_OF_2022, KERNELS = "Huawei's operator tree of 2022", "the kernels of CANN 8.1"
LIST = "Huawei's list of supported operators"
MATH, NN, CV = (f"`ops-{name}`, the operator's plugin" for name in ("math", "nn", "cv"))
WITHOUT_IT = Unfixable("export the model without it")


@dataclass(frozen=True, eq=False)
class Rule(Pattern):
    """A pattern that ATC refuses or misreads, with its row in the list of rules."""

    name: str
    effect: Effect
    summary: str
    fix: str = ""
    """What `fix` does about it."""
    source: str = PARSER
    likely: bool = False
    """Whether its findings are only warnings."""
    confidence: str = ""
    """How sure it is, where one word does not say that."""
    releases: Releases = RELEASES
    """Those that it holds for. A diagnostic may name fewer."""
    computes: Computes | None = None
    """None for a misreading whose result is unknown."""
    by_values: bool = False
    """Whether it matters only for some values, so that a run finds it and `check` does not."""
    measured: str = ""
    """What someone has measured a slow pattern to cost, and on which chip."""
    weight: int = 1
    """Roughly how much more an element costs there than elsewhere. It serves only to rank."""

    @property
    def is_obstacle(self) -> bool:
        return self.effect in ("refused", "misread")

    def is_error(self, diagnostic: Diagnostic) -> bool:
        return self.is_obstacle and not (self.likely or diagnostic.likely or diagnostic.open)


class About(TypedDict, total=False):
    """The keywords of a rule's decorator. `Rule` explains them."""

    fix: str
    source: str
    likely: bool
    confidence: str
    releases: Releases
    computes: Computes
    by_values: bool
    measured: str
    weight: int


RULES: dict[str, Rule] = {}
FILE_RULES: list[Rule] = []
MODEL_RULES: list[Rule] = []
NODE_RULES: list[Rule] = []


def in_releases(found: Iterable[Match[Rule]], options: Options) -> list[Match[Rule]]:
    """The matches that hold for any of the target's releases, each with those that it holds for."""
    return [
        Match(rule, diagnostic._replace(releases=releases))
        for rule, diagnostic in found
        if (releases := shared_releases(diagnostic.releases or rule.releases, options.releases))
    ]


def _registering(
    rules: list[Rule], name: str, effect: Effect, operators: Operators, about: About
) -> Callable[[Callable[[Any], Diagnostics]], Rule]:
    def register(match: Callable[[Any], Diagnostics]) -> Rule:
        summary = " ".join((inspect.getdoc(match) or "").split("\n\n")[0].split())
        RULES[name] = Rule(operators, match, name, effect, summary, **about)
        rules.append(RULES[name])
        return RULES[name]

    return register


def file_rule(
    name: str, effect: Effect, **about: Unpack[About]
) -> Callable[[Callable[[LoadedFile], Iterable[Diagnostic]]], Rule]:
    """A rule on what loading hides, or has fixed already."""
    return _registering(FILE_RULES, name, effect, (), about)


def model_rule(
    name: str, effect: Effect, **about: Unpack[About]
) -> Callable[[Callable[[RuleContext], Iterable[Diagnostic]]], Rule]:
    """A rule on the model's inputs and tensors, or on several nodes at once."""
    return _registering(MODEL_RULES, name, effect, (), about)


def node_rule(
    name: str, effect: Effect, operators: str | Callable[[RuleNode], bool], **about: Unpack[About]
) -> Callable[[Callable[[RuleNode], Diagnostics]], Rule]:
    """A rule on each node of the operators that are named, or that pass a test."""
    chosen = tuple(operators.split()) if isinstance(operators, str) else operators
    return _registering(NODE_RULES, name, effect, chosen, about)
