"""All rules, applied to a model once: where they hit, and what `fix` could do there."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import onnx_ir as ir

from ortops.cann import rules as _rules  # noqa: F401  (defines them)
from ortops.cann.folding import folding
from ortops.cann.names import part_namesakes
from ortops.cann.opset_move import Move, best_move
from ortops.cann.options import Options, spelt_shapes
from ortops.cann.plugins import LAST_OPSET
from ortops.cann.rule import FILE_RULES, MODEL_RULES, NODE_RULES, RULES, Change, Hit, Mend, Rule
from ortops.cann.scene import File, Scene, resize_inputs, resized
from ortops.cann.subject import OldOpset, Subject
from ortops.cann.unroll import dead_branch
from ortops.errors import InternalError, OrtOpsError
from ortops.model.functions import inline
from ortops.model.load import from_proto
from ortops.model.nodes import label
from ortops.model.source import ModelSource, naming, path_of, read_proto
from ortops.model.support import load_error
from ortops.shapes.one_node import one_node_model

_SOME_SIZES = "it is so at some sizes only; compile a model of its own for those"


class Found(NamedTuple):
    rule: Rule
    hit: Hit

    @property
    def is_error(self) -> bool:
        doubtful = self.hit.likely or self.hit.open or self.rule.confidence.startswith("likely")
        return self.rule.effect in ("refused", "misread") and not doubtful


class Opened(NamedTuple):
    model: ir.Model
    """With the shapes that the options give, and without local functions."""
    options: Options
    """Without shapes, if ATC would refuse those."""
    found: list[Found]
    """By the rules on the file."""


def opened(source: ModelSource, options: Options, *, inlined: bool = True) -> Opened:
    with naming(source):
        proto = read_proto(source)
        model = from_proto(proto, path_of(source), supply=part_namesakes)
    file = File(proto, model, options)
    found = [Found(rule, hit) for rule in FILE_RULES for hit in rule.find(file)]
    if options.faults(model.graph):
        options = Options(soc=options.soc)
    resize_inputs(model.graph, options.sizes)
    inline(model, model.functions.keys() if inlined else ())
    return Opened(model, options, found)


class Survey:
    def __init__(self, model: ir.Model, options: Options, *, every_gear: bool = True) -> None:
        self.scene = Scene(model, options)
        self.found = _hits(self.scene)
        if every_gear or any(each.hit.open for each in self.found):
            self._try_gears()
        self._plans: dict[int, Change | OrtOpsError] = {}

    def _try_gears(self) -> None:
        """With gears, all sizes are known, and each decides what the open ones could not."""
        model, options = self.scene.model, self.scene.options
        general = {_key(each): each.hit.mend for each in self.found}
        self.found = [each for each in self.found if not (each.hit.open and options.gears)]
        for sizes in options.gears or options.ends:
            with resized(model.graph, sizes):
                hits = _hits(Scene(model, options, gear=bool(options.gears)))
            seen = set(map(_key, self.found))
            for found in (each for each in hits if _key(each) not in seen):
                rule, hit = found
                if rule.effect == "tidy" or not (options.gears or rule.name == "invalid-node"):
                    continue
                # A rewrite must serve all sizes.
                mend = general.get(
                    _key(found), hit.mend if isinstance(hit.mend, str) else _SOME_SIZES
                )
                what, likely = (
                    f"at {spelt_shapes(sizes)}, {hit.what}",
                    hit.likely or not options.gears,
                )
                self.found.append(Found(rule, hit._replace(what=what, mend=mend, likely=likely)))

    @functools.cached_property
    def move(self) -> Move | None:
        """The change of opset that would mend the most."""
        opset, wanted = self.scene.opset, [hit.opsets for _, hit in self.found if hit.opsets]
        if opset < LAST_OPSET and any(isinstance(self.plan(each), OldOpset) for each in self.found):
            wanted.append(range(13 if opset < 13 else LAST_OPSET, LAST_OPSET + 1))
        return best_move(self.scene, wanted)

    def plan(self, found: Found) -> Change | OrtOpsError:
        """The change that mends a hit at the model's present opset, or why there is none."""
        if id(found) not in self._plans:
            plan, node = self._prepared(found.hit.mend, found), found.hit.node
            if isinstance(plan, OrtOpsError) and node and not found.hit.opsets:
                plan = self._folding(found, node) or plan
            self._plans[id(found)] = plan
        return self._plans[id(found)]

    @functools.cached_property
    def unblocking(self) -> list[tuple[Found, Change]]:
        """Changes that do away with nodes that cannot go to the other opset."""
        failures, changes = self.move.failures if self.move else {}, []
        for found in self.found:
            if (node := found.hit.node) and node in failures:
                plan = self.plan(found)
                if change := self._folding(found, node) if isinstance(plan, OrtOpsError) else plan:
                    changes.append((found, change))
        return changes

    def obstacle(self, found: Found) -> str:
        """Why `fix` cannot mend a hit. Empty if it can."""
        plan, move, node = self.plan(found), self.move, found.hit.node
        if not isinstance(plan, OrtOpsError) or node in self._dropped:
            return ""
        if move and (move.opset in found.hit.opsets or isinstance(plan, OldOpset)):
            return str(self._blockers.get(node) or next(iter(self._blockers.values()), ""))
        return str(plan)

    @functools.cached_property
    def _blockers(self) -> dict[ir.Node | None, OrtOpsError]:
        gone = {found.hit.node for found, _ in self.unblocking} | self._dropped
        failures = self.move.failures if self.move else {}
        return {node: fault for node, fault in failures.items() if node not in gone}

    @functools.cached_property
    def _dropped(self) -> set[ir.Node]:
        """The nodes of branches that never run."""
        branches = (dead_branch(self.scene, node) for node in self.scene.standard("If"))
        return {node for branch in branches if branch is not None for node in branch.all_nodes()}

    def _folding(self, found: Found, node: ir.Node) -> Change | None:
        """Whatever is wrong with a node, it is no trouble once it is gone."""
        if found.rule.effect not in ("refused", "misread") or node.op_type == "Constant":
            return None
        plan = self._prepared(folding(self.scene, node), found)
        return None if isinstance(plan, OrtOpsError) else plan

    def _prepared(self, mend: Mend | str, found: Found) -> Change | OrtOpsError:
        try:
            with _judging(self.scene, found.hit.node):
                return OrtOpsError(mend) if isinstance(mend, str) else mend()
        except InternalError:
            raise
        except OrtOpsError as reason:
            return reason


def _key(found: Found) -> tuple[Rule, object]:
    return found.rule, found.hit.node or found.hit.what


def _hits(scene: Scene) -> list[Found]:
    """Those on the model first, then node by node, and for each node in the order of the rules."""
    found = [Found(rule, hit) for rule in MODEL_RULES for hit in rule.find(scene)]
    for node in scene.standard(*NODE_RULES):
        subject = Subject(node, scene)
        for rule in NODE_RULES[node.op_type]:
            if hit := _hit(rule, subject):
                found.append(Found(rule, hit._replace(node=node)))
    places: dict[ir.Node | None, int] = {node: place for place, node in enumerate(scene.nodes)}
    order = {rule: place for place, rule in enumerate(RULES.values())}
    return sorted(found, key=lambda each: (places.get(each.hit.node, -1), order[each.rule]))


def _hit(rule: Rule, subject: Subject) -> Hit | None:
    try:
        with _judging(subject.scene, subject.node):
            hit: Hit | None = rule.find(subject)
    except InternalError:
        raise
    except OrtOpsError as reason:
        if not _is_sound(subject.scene, subject.node):  # A finding says so already.
            return None
        what = f"ortops cannot tell whether this rule applies, as {reason}"
        return Hit(what, "give the shapes of all inputs with --input_shape", open=True)
    return hit


def _is_sound(scene: Scene, node: ir.Node) -> bool:
    typed = all(scene.inference.types.get(x) for x in node.inputs if x)
    return typed and node not in scene.inference.faults


@contextmanager
def _judging(scene: Scene, node: ir.Node | None) -> Iterator[None]:
    """A rule may stumble over a node that is not valid. Over any other, that is a bug."""
    try:
        yield
    except (LookupError, ArithmeticError, TypeError, ValueError, AttributeError) as error:
        if node is None:
            raise
        if _is_sound(scene, node) and _is_loadable(scene, node):
            raise InternalError(f"a rule raised {error!r}", label(node), node.op_type) from error
        raise OrtOpsError("its attributes do not fit its inputs") from error


def _is_loadable(scene: Scene, node: ir.Node) -> bool:
    """ONNX Runtime checks many attributes that onnx's shape rules pass over."""
    inputs = [scene.inference.types[x] if x else None for x in node.inputs]
    return not load_error(one_node_model(node, node.attributes, inputs, scene.model.opset_imports))
