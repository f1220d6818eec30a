"""Parameters that have one entry, or one for each channel."""

from ortops.definition import Builder, Dim, TensorType, Value, known
from ortops.ops.checks import one_or


def require_per_channel(parameter: TensorType, channels: Dim) -> None:
    one_or(parameter.size, channels, f"{parameter.name} has {{}} entries", ", one for each channel")


def along(g: Builder, parameter: Value, later_axes: Dim, size: Dim | None = None) -> Value:
    """Shaped to broadcast along the axis that has so many axes after it."""
    ones = [1] * int(later_axes) if known(later_axes) else [g.Expand([1], [later_axes])]
    return g.Reshape(parameter, [] if 1 in (size, parameter.size) else [-1, *ones])
