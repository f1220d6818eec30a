"""Reshapes that several operators share."""

from collections.abc import Sequence

from ortops.definition import Builder, Dim, Value, known


def reshaped(g: Builder, x: Value, shape: Sequence[Dim | Value]) -> Value:
    """Reshape, with 0 allowed at any axis. Below opset 14 it would take that to mean "as before"."""
    extents = [each for each in shape if not isinstance(each, Value) and known(each)]
    is_taken_as_full = all(extents) and (len(extents) == len(shape) or not g.options.guards)
    if g.opset >= 14 or is_taken_as_full:
        return g.reshape(x, shape)
    return g.either(
        False if 0 in extents else g.Size(x) > 0,
        lambda: g.Reshape(x, shape),
        lambda: g.Expand(g.constant(0, x.dtype), shape),
    )


def shape_of(g: Builder, x: Value, end: int | None = None) -> list[Dim | Value]:
    """The extents of an input up to an axis, whether or not its rank is known."""
    return [g.Shape(x)[:end]] if x.shape is None else list(x.shape[:end])


def along(g: Builder, parameter: Value, later_axes: Dim, size: Dim | None = None) -> Value:
    """A parameter, shaped to broadcast along the axis that has so many axes after it."""
    ones = [1] * int(later_axes) if known(later_axes) else [g.Expand([1], [later_axes])]
    return g.Reshape(parameter, [] if 1 in (size, parameter.size) else [-1, *ones])


def split_heads(g: Builder, x: Value, heads: Dim, depth: Dim, layout: str = "BSH") -> Value:
    """To BNSD: batch, heads, sequence, depth. An H that ends `layout` is N and D in one."""
    x = g.Reshape(x, [0, 0, heads, depth]) if "H" in layout else x
    axes = layout.replace("H", "ND")
    return x if axes == "BNSD" else g.Transpose(x, perm=list(map(axes.index, "BNSD")))


def join_heads(g: Builder, y: Value, width: Dim, layout: str = "BSH") -> Value:
    """The inverse of `split_heads`. `width` is the extent of H."""
    axes = layout.replace("H", "ND")
    y = y if axes == "BNSD" else g.Transpose(y, perm=list(map("BNSD".index, axes)))
    return g.Reshape(y, [0, 0, width]) if "H" in layout else y
