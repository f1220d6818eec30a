"""Rules on elementwise operators, products and normalisations."""

import math

import numpy as np
import sympy
from onnx_ir import DataType

from ortops.cann.node import RuleDraft, RuleNode
from ortops.cann.releases import span
from ortops.cann.rule import KERNELS, LIST, MATH, NN, TREE_OF_2022, node_rule
from ortops.definition import Builder, Value, known
from ortops.definition.dims import INT64_MAX, equal, is_equal
from ortops.definition.dtypes import widened
from ortops.rewrite.draft import Results
from ortops.rewrite.opsets.formulas.table import FORMULAS
from ortops.rewrite.patterns import Diagnostic

_SELU = {"alpha": 1.67326319217681884765625, "gamma": 1.05070102214813232421875}


@node_rule(
    "gemm-alpha", "misread", "Gemm", fix="multiplies after it", source=NN, computes={"alpha": None}
)
def _gemm_alpha(n: RuleNode) -> Diagnostic | None:
    """Without the input C, `alpha` is dropped."""
    if (alpha := n["alpha"]) == 1 or n.input("C"):
        return None
    fix = n.rewrite(lambda _, n: n.emit(alpha=None)[0] * alpha)
    return Diagnostic(f"alpha = {alpha:g} is dropped, as there is no C", fix)


@node_rule(
    "gemm-factors",
    "misread",
    "Gemm",
    fix="multiplies and adds after it",
    source=TREE_OF_2022,
    likely=True,
    releases=span(last="7.0"),
    computes={"alpha": None, "beta": None},
)
def _gemm_factors(n: RuleNode) -> Diagnostic | None:
    """With the input C, `alpha` and `beta` are dropped."""
    if not n.input("C") or n["alpha"] == n["beta"] == 1:
        return None

    def scaled(g: Builder, n: RuleDraft) -> Results:
        alpha, beta = float(n["alpha"]), n["beta"]
        (y,) = n.emit(n.x, n.operand(1), g.constant([0], n.x.dtype), alpha=None, beta=None)
        return y * alpha + (n.operand(2) * beta if beta else 0)

    return Diagnostic("alpha and beta are dropped", n.rewrite(scaled))


@node_rule(
    "pow-types",
    "refused",
    "Pow",
    fix="casts them to one",
    source=TREE_OF_2022,
    likely=True,
    releases=span(last="7.0"),
)
def _pow_types(n: RuleNode) -> Diagnostic | None:
    """The base and the exponent have different types."""
    if n.x.dtype == n.operand(1).dtype:
        return None
    return Diagnostic("its inputs must have one type", n.rewrite(FORMULAS["Pow"]))


def _has_no_negatives(n: RuleNode) -> bool:
    return all(map(n.context.signs.nonnegative, n.node.inputs))


@node_rule(
    "mod-sign",
    "misread",
    "Mod",
    fix="truncates, and then corrects the sign",
    source=MATH,
    computes={"fmod": 1},
)
def _mod(n: RuleNode) -> Diagnostic | None:
    """Integers with `fmod` = 0 may differ in sign. ATC always truncates, as with `fmod` = 1."""
    if n["fmod"] or not n.x.dtype.is_integer() or _has_no_negatives(n):
        return None
    a, b = n.array("A"), n.array("B")
    if b is not None and (np.abs(b) == 1).all():
        return None
    if a is not None and b is not None and np.array_equal(np.fmod(a, b), np.mod(a, b)):
        return None

    def corrected(g: Builder, n: RuleDraft) -> Results:
        (rest,), divisor = n.emit(fmod=1), n.operand(1)
        return g.Where((rest != 0) & g.Xor(rest < 0, divisor < 0), rest + divisor, rest)

    what = "the result takes the sign of the dividend, not of the divisor"
    return Diagnostic(what, n.rewrite(corrected))


def floored_quotient(g: Builder, n: RuleDraft) -> Results:
    a, b = (g.cast(n.operand(index), DataType.FLOAT) for index in (0, 1))
    return to_int32(g, g.Floor(a / b))


def to_int32(g: Builder, x: Value) -> Value:
    """A float as the chip casts it, which saturates."""
    return g.cast(g.Clip(g.cast(x, DataType.DOUBLE), -(2.0**31), 2.0**31 - 1), DataType.INT32)


def quotient_in_doubles(g: Builder, n: RuleDraft) -> Results:
    a, b = (g.cast(n.operand(index), DataType.DOUBLE) for index in (0, 1))
    return g.cast(a / b, DataType.INT32)


@node_rule(
    "div-int32",
    "misread",
    "Div",
    fix="divides in float64, which is exact",
    source="CANN 8.1, `real_div.py`",
    likely=True,
    computes=floored_quotient,
)
def _div(n: RuleNode) -> Diagnostic | None:
    """int32 is divided in float32 and rounded down. That is reported if a quotient may be negative
    or a constant exceeds 2^24; other large values are left to `large-int32`.
    """
    if n.x.dtype != DataType.INT32:
        return None
    a, b = n.array("A"), n.array("B")
    if a is not None and b is not None and b.all():
        floored = np.floor(a.astype(np.float32) / b.astype(np.float32))
        if np.array_equal(floored, np.trunc(a / b)):
            return None
    large = any(x is not None and np.abs(x.astype(np.int64)).max(initial=0) > 2**24 for x in (a, b))
    if not large and _has_no_negatives(n):
        return None

    what = "it divides in float32, and rounds a negative quotient down, not toward zero"
    return Diagnostic(what, n.rewrite(quotient_in_doubles))


def times_reciprocal(g: Builder, n: RuleDraft) -> Results:
    return n.x * g.Reciprocal(n.operand(1))


def by_a_vector(g: Builder, n: RuleDraft) -> Results:
    """The same Div with a divisor of several elements, which ATC leaves a division."""
    shape, divisor = n.x.shape or (), n.operand(1)
    if axes := [axis for axis, size in enumerate(shape) if known(size) and size > 1]:
        axis = min(axes, key=shape.__getitem__)
        return n.x / (divisor * np.ones([shape[axis], *[1] * (len(shape) - 1 - axis)]))
    twice = g.Unsqueeze(n.x, axes=[-1]) / (g.Unsqueeze(divisor, axes=[-1]) * np.ones(2))
    return g.Gather(twice, 0, axis=-1)


def is_muls(n: RuleNode) -> bool:
    return n.context.alone(n.node).types == ("Muls",) and not n.is_folded


@node_rule(
    "div-reciprocal",
    "misread",
    "Div",
    fix="gives the divisor several elements",
    source=f"Huawei's guide to RealDiv2MulsFusionPass; {KERNELS}",
    likely=True,
    confidence="likely to matter; certain that it multiplies",
    computes=times_reciprocal,
)
def _reciprocal(n: RuleNode) -> Diagnostic | None:
    """It divides by a float32 constant of one element, and the quotient is cut to a whole number. The
    chip multiplies by the rounded reciprocal, so that in float16, 11 / 11 floors to 0. The 310 and
    the 950 divide.
    """
    readers = n.node.outputs[0].consumers()
    cuts = {
        x.op_type
        for x in readers
        if x.op_type != "Cast" or n.inference.dtype(x.outputs[0]).is_integer()
    }
    if cuts.isdisjoint(("Cast", "Ceil", "Floor")) or not is_muls(n):
        return None
    divisor = float(np.asarray(n.array("B")).item())
    for kind in (np.float16, np.float32):
        with np.errstate(all="ignore"):
            multiples = np.arange(1, 2049) * divisor
            multiples = multiples[multiples.astype(kind) == multiples]
            wrong = multiples[multiples.astype(kind) * kind(1 / divisor) != multiples / divisor]
        if wrong.size:
            what = f"it multiplies by 1 / {divisor:g}, so in {kind.__name__}, {wrong[0]:g} / {divisor:g} is not whole"
            return Diagnostic(what, n.rewrite(by_a_vector))
    return None


def clip_to_maximum(g: Builder, n: RuleDraft) -> Results:
    return g.Min(g.Max(n.x, n.operand(1)), n.operand(2))


def clip_to_minimum(g: Builder, n: RuleDraft) -> Results:
    return g.Max(g.Min(n.x, n.operand(2)), n.operand(1))


@node_rule(
    "clip-bounds",
    "misread",
    "Clip",
    fix="writes Max and Min",
    source=KERNELS,
    computes=clip_to_minimum,
)
def _crossed_bounds(n: RuleNode) -> Diagnostic | None:
    """`min` is a constant above `max`. The chip gives `min`, but for the 950, and ONNX gives `max`."""
    if n.chip.family == "950" or not (n.input("min") and n.input("max")):
        return None
    low, high = n.array("min"), n.array("max")
    if low is None or high is None or not (low > high).any():
        return None
    return Diagnostic("min is above max, and it gives min", n.rewrite(clip_to_maximum))


def _along_channels(g: Builder, n: RuleDraft) -> Results:
    size = n.operand(1).size
    moved = is_equal(n.shape[1], size) * (size - 1)  # An open axis 1 may have another length.
    return n.emit(n.x, g.Reshape(n.operand(1), [1 + moved, *[1] * (n.rank - 3), size - moved]))


@node_rule(
    "prelu-axis",
    "misread",
    "PRelu",
    fix="gives the slope the rank of the input",
    source=f"{KERNELS}; {LIST}",
    likely=True,
    computes=_along_channels,
)
def _slope_axis(n: RuleNode) -> Diagnostic | None:
    """The slope has one axis, which is as long as axis 1 of the input. It is applied there, and not
    along the last axis, but on the 950.
    """
    slope = n.operand(1)
    if n.chip.family == "950" or slope.rank != 1 or slope.size == 1 or n.rank < 3:
        return None
    if (fits := equal(n.shape[1], slope.size)) in (False, sympy.false):
        return None
    fix = n.rewrite(lambda g, n: n.emit(n.x, g.Reshape(n.operand(1), [*[1] * (n.rank - 1), -1])))
    return Diagnostic("its slope is applied along axis 1", fix, open=fits not in (True, sympy.true))


@node_rule("selu-constants", "refused", "Selu", fix="writes Elu and Mul", source=NN)
def _selu(n: RuleNode) -> Diagnostic | None:
    """`alpha` or `gamma` is more than 1e-5 from its default."""
    if all(abs(n[name] - default) <= 1e-5 for name, default in _SELU.items()):
        return None
    fix = n.rewrite(lambda g, n: g.Elu(n.x, alpha=n["alpha"]) * n["gamma"])
    return Diagnostic("the parser takes only the default alpha and gamma", fix)


@node_rule("isinf-sign", "refused", "IsInf", fix="tests the sign apart", source=MATH)
def _is_inf(n: RuleNode) -> Diagnostic | None:
    """`detect_negative` or `detect_positive` is 0."""
    if n["detect_negative"] and n["detect_positive"]:
        return None

    def signed(g: Builder, n: RuleDraft) -> Results:
        x = g.cast(n.x, widened(n.x.dtype))
        if not (n["detect_negative"] or n["detect_positive"]):
            return x < x
        return g.IsInf(x) & (x < 0.0 if n["detect_negative"] else x > 0.0)

    return Diagnostic("the parser takes it only for both signs", n.rewrite(signed))


def _on_one_axis(g: Builder, n: RuleDraft) -> Results:
    n["axis"], n.version = n["axis"] if n.has("axis") else -1, 13
    return n.emit()


@node_rule(
    "old-softmax-axis",
    "misread",
    "LogSoftmax Hardmax",
    fix="flattens around it",
    source=NN,
    confidence="certain for the default axis; likely for a given one",
    computes=_on_one_axis,
)
def _old_softmax(n: RuleNode) -> Diagnostic | None:
    """Up to opset 12 it works on all axes from `axis` on, by default from 1. ATC takes one axis, by
    default the last.
    """
    if n.version > 12 or n["axis"] == -1:
        return None
    axis = n["axis"] % n.rank
    if math.prod(n.shape[axis + 1 :] if n.has("axis") else n.shape[axis:-1]) == 1:
        return None

    def flattened(g: Builder, n: RuleDraft) -> Results:
        return g.Reshape(n.emit(g.Flatten(n.x, axis=axis), axis=1)[0], n.shape)

    what = f"it works on axis {axis if n.has('axis') else -1} alone, not on all from {axis} on"
    return Diagnostic(what, n.rewrite(flattened), likely=n.has("axis"))


def lrn_written_out(g: Builder, n: RuleDraft) -> Results:
    x, size = g.cast(n.x, widened(n.x.dtype)), n["size"]
    before, after = ([0, each, *[0] * (n.rank - 2)] for each in ((size - 1) // 2, size // 2))
    squares = g.Pad(x * x, [*before, *after])
    windows = [g.Slice(squares, [i], [i + 1 - size or INT64_MAX], [1]) for i in range(size)]
    y = x / g.Pow(g.Sum(*windows) * (n["alpha"] / size) + n["bias"], n["beta"])
    return g.cast(y, n.x.dtype)


def _one_channel_narrower(g: Builder, n: RuleDraft) -> Results:
    return n.emit(alpha=n["alpha"] * (n["size"] - 1) / n["size"], size=n["size"] - 1)


@node_rule(
    "lrn-even",
    "misread",
    "LRN",
    fix="writes out its formula",
    source=NN,
    computes=_one_channel_narrower,
)
def _lrn(n: RuleNode) -> Diagnostic | None:
    """`size` is even. ATC's window is one channel narrower."""
    size, channels = n["size"], n.x.extent(1)
    if size % 2 or not n["alpha"] or (known(channels) and channels <= size // 2):
        return None

    return Diagnostic(
        f"its window spans {size - 1} channels, not {size}", n.rewrite(lrn_written_out)
    )
