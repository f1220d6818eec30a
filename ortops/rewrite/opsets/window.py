"""The geometry of a convolution or a pool."""

from ortops.definition import Dim, ceil_div, maximum, minimum
from ortops.model.deviations import FILTER_PLACES
from ortops.model.window import WindowAttributes
from ortops.rewrite.node_view import CannotRewrite, NodeView, static


class SlidingWindow(WindowAttributes):
    """A node's window, with the image that it slides over."""

    def __init__(self, n: NodeView) -> None:
        if not (kernel := n["kernel_shape"]):
            weights = n.operand(FILTER_PLACES.get(n.op_type, 1))
            if weights.shape is None:
                raise CannotRewrite("the shape of its weights is unknown; declare it")
            kernel = static(*weights.shape[2:])
        super().__init__(n.__getitem__, kernel)
        self.n = n

    @property
    def image(self) -> tuple[Dim, ...]:
        return self.n.x.dims(self.rank + 2)[2:]

    @property
    def totals(self) -> list[Dim]:
        """How much SAME pads each axis."""
        return [
            span - 1
            if 1 in (stride, span)
            else maximum((ceil_div(n, stride) - 1) * stride + span - n, 0)
            for n, stride, span in zip(self.image, self.strides, self.spans, strict=True)
        ]

    def halves(self, totals: list[Dim], auto_pad: str = "") -> list[Dim]:
        upper = (auto_pad or self.auto_pad) == "SAME_UPPER"
        small, large = [n // 2 for n in totals], [n - n // 2 for n in totals]
        return small + large if upper else large + small

    @property
    def pads(self) -> list[Dim]:
        if self.same:
            return self.halves(self.totals)
        return self.stated_pads if self.auto_pad == "NOTSET" else [0] * 2 * self.rank

    @property
    def slacks(self) -> list[Dim]:
        """How far the window can move."""
        pads = self.pads
        return [n + pads[i] + pads[self.rank + i] - self.spans[i] for i, n in enumerate(self.image)]

    @property
    def counts(self) -> list[Dim]:
        """The extents of a pool's result."""
        if not self.n["ceil_mode"] or self.same:
            return [n // stride + 1 for n, stride in zip(self.slacks, self.strides, strict=True)]
        axes = zip(self.slacks, self.strides, self.image, self.pads, strict=False)
        return [minimum(ceil_div(slack, s) + 1, ceil_div(n + pad, s)) for slack, s, n, pad in axes]

    @property
    def overhangs(self) -> list[Dim]:
        """How far `ceil_mode` lets the last window reach beyond the pads."""
        axes = zip(self.counts, self.strides, self.slacks, strict=True)
        ceils = self.n["ceil_mode"] and not self.same
        return [maximum((n - 1) * s - slack, 0) if ceils and s > 1 else 0 for n, s, slack in axes]

    @property
    def whole_pads(self) -> list[Dim]:
        """Pads that make `ceil_mode` and `auto_pad` needless, unless pads count in an average."""
        pads = self.pads
        return pads[: self.rank] + [
            a + b for a, b in zip(pads[self.rank :], self.overhangs, strict=True)
        ]


def overhanging_axes(call: NodeView) -> dict[int, Dim]:
    """Where ceil_mode may start a pool's last window behind the image: the number of the others."""
    window, found = SlidingWindow(call), {}
    pads = window.stated_pads
    for axis, (extent, stride) in enumerate(zip(window.image, window.strides, strict=True)):
        spare = pads[window.rank + axis] - window.spans[axis]
        within, total = (ceil_div(extent + pads[axis] + n, stride) for n in (0, spare + stride))
        if spare + stride > 0 and within != total:
            found[axis + 2] = within
    return found
