"""Why a comparison fails, and what to do next."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ortops.analysis.accuracy.metrics import LARGEST
from ortops.analysis.compare.causes import Cause, Causes, listed, reaches
from ortops.analysis.compare.comparator import Entry
from ortops.analysis.compare.local_error import is_copy
from ortops.analysis.compare.output_diagnosis import OutputDiagnosis
from ortops.analysis.compare.overwritten import changed_source
from ortops.analysis.compare.rule import LocalRule
from ortops.analysis.tensor_keys import key_of
from ortops.cann.command import MODEL
from ortops.cann.line.outputs import as_handed
from ortops.chip.dump.claims import is_inserted
from ortops.chip.dump.contents import Contents, Key
from ortops.chip.dump.matching import INPUT, Matching
from ortops.definition.nesting import subgraphs
from ortops.model.metadata import marks

_FUSED = 4
_UNFUSED = "dump all layers of a build with --buffer_optimize=off_optimize, to tell them apart"


@dataclass
class Diagnosis(Causes):
    """Tries each known cause on a failed comparison."""

    contents: Contents
    matching: Matching
    images: Collection[str]
    """The inputs that AIPP computes."""

    def cause(self, other_inputs: Collection[str]) -> Cause:
        """Why a tensor fails. `other_inputs` are known to differ, though no row says so."""
        failing = {key: each for key, each in self._entries.items() if each.row.failures}
        key = max(failing, key=lambda each: failing[each].row.gravity)
        entry, rule = failing[key], self.comparator.rule
        if other_inputs or (
            key[1] == INPUT and not entry.is_copy and (entry.row.gravity or not rule)
        ):
            return self._inputs(
                f"the chip's '{next(iter(other_inputs), key[0])}' is not this one", key
            )
        if (entry.row.gravity or not rule) and (sign := self._overflow_sign(key)):
            return self._overflow(sign, (key[0],))._replace(key=key, detail="float16 overflows")
        if entry.output and "output_type" in entry.output.failures and self._is_only_cast(entry):
            advice, detail = "compile without that --output_type", entry.output.detail
            return Cause("rounding", detail, advice, key=key, detail=detail)
        if entry.is_copy and (entry.row.gravity or not rule):
            wrong = f"its copy {entry.tensor.file.name} is wrong by itself"
            advice = self.advice.inspect(entry.tensor.file)
            return Cause(
                "node",
                f"'{key[0]}' is right, but {wrong}",
                advice,
                (entry.tensor.node,),
                key,
                detail=wrong,
            )
        if rule is None:
            is_own = any(each[1] == INPUT for each in self.comparator.reference.operators)
            advice = self.advice.again("--model", MODEL) if is_own else self.advice.on_the_model()
            sentence = f"'{key[0]}' or a node before it is wrong; only the model can tell why"
            return Cause("evidence", sentence, advice)
        if entry.explanation.kind == "unexplained":
            return self._overwritten(rule, key) or self._wrong(key)
        if "misread" in entry.row.failures:
            return self._misread(key)
        ends = [each for each in failing.values() if each.output and each.output.failures]
        end = next((key for key, each in failing.items() if ends and each is ends[0]), None)
        spoilt = end and OutputDiagnosis(self.comparator, self.advice).cause(rule, end)
        return spoilt or self._random(rule) or self._of_limit(key)

    def lack(self, missing: Sequence[str]) -> Cause:
        """The cause of a comparison in which no tensor fails, and that cannot pass all the same."""
        if offender := next(iter(self.contents.offenders()), None):
            record, node = offender
            where = f"'{node}'" if node else f"task {record.task}"
            return self._overflow(f"the chip reports one in {where}: {record.what}", (node,))
        for each in self.contents.statistics:
            if each.not_finite or LARGEST in (each.largest, -(each.smallest or 0)):
                sign = f"the chip's statistics show one in '{each.node}'"
                return self._overflow(sign, (each.node,))
        if self.contents.statistics and not self._entries:
            advice = 'dump again, with "dump_data": "tensor" in acl.json'
            return Cause("evidence", "the dump holds statistics, and no tensors", advice)
        if not (self.contents.tensors or self.contents.unread):
            return Cause(
                "evidence",
                "the dump holds no tensor",
                "run the model once with an acl.json that dumps",
            )
        key = self.comparator.reference.names.outputs[missing[0]] if missing else ("", 0)
        if why := self.comparator.skipped.get(key):
            return Cause(
                "evidence",
                f"the output '{missing[0]}' cannot be compared: {why}",
                "see to that, and compare again",
            )
        what = f"the output '{missing[0]}'" if self._entries else "the reference"
        sentence = f"no tensor of the dump is known to be {what}"
        if self._lacks_origins:
            sentence += ", and these files do not say what was fused"
            return Cause("evidence", sentence, self.advice.again("--om", "MODEL.om"))
        advice = 'check that it is this model\'s, and dump all layers with "dump_mode": "all"'
        return Cause("evidence", sentence, advice)

    def _overflow_sign(self, key: Key) -> str:
        """The chip's own report, or without a model a float16 tensor that is cut off."""
        entry = self._entries[key]
        for record, node in self.contents.offenders():
            if node == entry.tensor.node:
                return f"the chip reports one in '{key[0]}': {record.what}"
        if self.comparator.rule or not entry.pair or (found := entry.pair.found) is None:
            return ""
        is_cut = found.dtype.kind == "f" and (
            (np.abs(found) == LARGEST) | (np.isinf(found) & (found.itemsize == 2))
        )
        return reaches(key[0], entry.pair.expected[is_cut]) if np.any(is_cut) else ""

    def _is_only_cast(self, entry: Entry) -> bool:
        """Whether an output is right but for its `--output_type`."""
        if entry.explanation.kind != "unexplained":
            return True
        _, found, exact = entry.pair.judgement if entry.pair else (None, None, None)
        if found is None or exact is None or entry.output is None or found.shape != exact.shape:
            return False
        wanted = self.comparator.reference.output_types[entry.output.name]
        return is_copy(as_handed(exact, wanted), found)

    def _overwritten(self, rule: LocalRule, key: Key) -> Cause | None:
        own = self._entries[key].tensor
        inputs = [x for x in self.contents.tensors if (x.side, x.node) == ("input", own.node)]
        if own.side == "input" or not inputs:
            return None
        if (source := changed_source(rule.recorded, rule.names[key], inputs)) is None:
            return None
        writer = key_of(rule.recorded.rerunner.values[source])[0]
        detail = f"it has read other numbers than '{writer}' has written"
        sentence = f"'{key[0]}' computes rightly, but {detail}"
        advice = "compile with --disable_reuse_memory=1, to see whether a node between them overwrites those"
        return Cause("node", sentence, advice, (writer, key[0]), key, detail=detail)

    def _wrong(self, key: Key) -> Cause:
        entry = self._entries[key]
        names, unknown = entry.explanation.nodes, entry.explanation.misreadings
        fed = (
            x
            for x in entry.explanation.sources
            if (x, INPUT) in self.comparator.reference.operators
        )
        seen = self.matching.outputs.keys() - self.comparator.skipped.keys()
        unseen = [x for x in fed if (x, INPUT) not in seen]
        is_own = entry.tensor.kind == "ortops"
        image = next((x for x in unseen if x in self.images), None)
        nodes = f"{'one of ' if names[1:] else ''}{listed(names or key[:1])}"
        has_file = "insert_op_conf" in self.advice.request.further
        ours = "this file does" if has_file else "the one that you gave"
        if image and not names[_FUSED:]:
            sentence = f"the chip's AIPP makes another '{image}' than {ours}, or {nodes} is wrong"
            advice = "check that the model was compiled with this file of --insert_op_conf"
            if not has_file:
                advice = "give the chip's AIPP file with --insert_op_conf, and no --input"
            return Cause(
                "inputs", sentence, advice, key=key, detail="it is wrong for what AIPP gives here"
            )
        if (
            unseen
            and not is_own
            and (len(entries := self._entries.values()) > 1 or entry.is_reshaped)
        ):
            lack = f"and the dump does not hold '{unseen[0]}'. Or {nodes} is wrong"
            if all(x.row.metrics.cosine < 0.9 for x in entries):
                return self._inputs(f"nothing agrees, {lack}", key)
            is_most = 2 * sum(x.is_reshaped for x in entries) > len(entries)
            if entry.is_reshaped and is_most and any(map(self._has_open_axis, unseen)):
                return self._inputs(f"most tensors have another shape, {lack}", key)
        amount = entry.own_detail
        sentence, detail = (
            f"'{key[0]}' is wrong by itself{amount}",
            f"it is wrong for its own inputs{amount}",
        )
        advice = self._alone(key)
        if others := [each for each in names if each != key[0]]:
            sentence = f"one of {listed(names)} is wrong by itself{amount}; no tensor between them was compared"
            detail = f"it or {'one of ' if others[1:] else ''}{listed(others)} before it is wrong{amount}"
            advice = _UNFUSED
        if unknown and (node := unknown[0].diagnostic.node):
            sentence += f". Or ATC reads '{key_of(node.outputs[0])[0]}' differently"
            sentence += f", which no simulation confirms: {unknown[0].diagnostic.what}"
            advice = self.advice.fix()
        elif image:
            sentence += f". Or the chip's AIPP makes another '{image}' than {ours}"
        elif unseen and not is_own:
            sentence += f". Or the chip's '{unseen[0]}', which was not dumped, is another"
        if self._lacks_origins and not unknown:
            sentence += ". Or the file is that of a fused node, which --om would show"
            advice = self.advice.again("--om", "MODEL.om")
        return Cause("node", sentence, advice, names, key, detail=detail)

    def _has_open_axis(self, name: str) -> bool:
        shape = rule.values[name, INPUT].shape if (rule := self.comparator.rule) else None
        return shape is None or not shape.is_static()

    def _alone(self, key: Key) -> str:
        """A model of that node, to compile and to send with a report. An integer layer cannot stand alone."""
        rule = self.comparator.rule
        assert rule is not None
        if (
            (node := (y := rule.values[key]).producer())
            and not marks(node).definition
            and not subgraphs(node)
        ):
            sources = (rule.rerunner.values.get(x) for x in self._entries[key].explanation.sources)
            return self.advice.cut([x.name or "" for x in sources if x], y.name or "")
        return "compile that node alone to confirm it, and then write it with other operators"

    def _random(self, rule: LocalRule) -> Cause | None:
        found = {
            key: x.explanation.why for key, x in self._entries.items() if "random" in x.row.failures
        }
        if not found:
            return None
        key, node = next(iter(found.items()))
        advice = f"dump the result of '{node}' too, and give it as --stand-in"
        has_more = len(self.comparator.reference.names.outputs) > 1
        if all((has_more and x[0] == found[x]) or not self._entries[x].output for x in found):
            # A node's name stands for all its outputs, which the dump may not have.
            names = (x[0] if (x[0], 1) not in rule.values else rule.values[x].name for x in found)
            advice = self.advice.again(*(f"--stand-in={name}" for name in names))
        sentence = f"'{node}' draws random numbers, and the chip draws others"
        return Cause(
            "random", sentence, advice, (node,), key, detail="it depends on random numbers"
        )

    def _of_limit(self, key: Key) -> Cause:
        sentence = (
            f"each node is right for its own inputs, but '{key[0]}' breaks a limit that you gave"
        )
        if self._entries[key].explanation.kind == "overflow":
            return self._overflow(f"'{key[0]}' breaks a limit that you gave", (key[0],))
        return Cause("rounding", sentence, self.advice.precision())

    def _inputs(self, sign: str, key: Key) -> Cause:
        advice = "feed the chip the same inputs, and dump its Data nodes too"
        fed = [each for each in self.comparator.reference.operators if each[1] == INPUT]
        if fed and all(each in self.matching.outputs for each in fed):
            advice = self.advice.on_the_model()
        return Cause(
            "inputs",
            f"different inputs: {sign}",
            advice,
            (),
            key,
            detail="the chip had other inputs",
        )

    @property
    def _lacks_origins(self) -> bool:
        """Converting loses them. A dynamic model's dump has none, not even for inserted nodes."""
        tensors = self.contents.tensors
        raw = [each for each in tensors if each.kind == "raw"]
        if raw:
            lacks = any(map(is_inserted, raw)) and not any(each.origin for each in raw)
        else:
            lacks = any(each.kind == "converted" for each in tensors)
        return lacks and not self.advice.request.om
