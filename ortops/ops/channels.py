"""Parameters that have one entry, or one for each channel."""

from ortops.definition import Array, Builder, Dim, TensorType, Value, equal, known, require


def require_per_channel(parameter: TensorType, channels: Dim) -> None:
    message = f"{parameter.name} has {{}} entries, expected 1 or {{}}, one for each channel"
    require(
        equal(parameter.size, 1) | equal(parameter.size, channels),
        message,
        parameter.size,
        channels,
    )


def along(parameter: Array, later_axes: int) -> Array:
    """Shaped to broadcast along the axis that has so many axes after it."""
    return parameter.reshape((-1, *[1] * later_axes) if parameter.size != 1 else ())


def along_nodes(g: Builder, parameter: Value, size: Dim, later_axes: Dim) -> Value:
    if size == 1:
        return g.Reshape(parameter, [])
    ones = [1] * int(later_axes) if known(later_axes) else [g.Expand([1], [later_axes])]
    return g.Reshape(parameter, [-1, *ones])
