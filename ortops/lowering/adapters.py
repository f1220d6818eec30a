"""Nodes from before opset 11 that onnx's converter gets wrong, written anew."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ortops.definition import Builder, Value


def _clip(g: Builder, settings: dict[str, Any], x: Value) -> Value:
    """The converter makes the bounds float32, whatever the type of `x`."""
    with np.errstate(over="ignore"):
        return g.Clip(x, settings.get("min"), settings.get("max"))


def _pad(g: Builder, settings: dict[str, Any], x: Value) -> Value:
    """The same goes for this value."""
    return g.Pad(x, settings.get("pads"), settings.get("value"), mode=settings.get("mode"))


def _resize(g: Builder, settings: dict[str, Any], x: Value, scales: Value) -> Value:
    """At opset 10, ONNX Runtime's nearest neighbour rounds up when it shrinks, else down."""
    mode = settings.get("mode", "nearest")
    steps = [(scales, "floor")]
    if mode == "nearest" and (scales.constant is None or scales.constant.numpy().min() < 1):
        steps = [(g.Min(scales, 1.0), "ceil"), (g.Max(scales, 1.0), "floor")]
    for factors, rounding in steps:
        x = g.Resize(
            x,
            np.zeros(0, np.float32),
            factors,
            mode=mode,
            nearest_mode=rounding,
            coordinate_transformation_mode="asymmetric",
        )
    return x


BEFORE_OPSET_11: dict[str, Callable[..., Value]] = {"Clip": _clip, "Pad": _pad, "Resize": _resize}
