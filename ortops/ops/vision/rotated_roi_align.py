"""mmcv's RoIAlign for rotated regions."""

from ortops.definition import Builder, Formula, TensorType, Value, operator
from ortops.definition.notes import opsets
from ortops.ops.checks import finite, not_empty, result, within
from ortops.ops.indices import clamped, count_to, filled, in_range, wide
from ortops.ops.vision.sampling import Images, linear_taps

_MAX_SAMPLES = 2**20


@operator(domain="mmdeploy")
class RoiAlignRotated(Formula):
    """Pools each rotated region into a grid of bilinear averages.

    `rois` is [R, 6] as (image, cx, cy, w, h, angle in radians). A RoI that is not finite, whose image
    does not exist, or that takes more than 2²⁰ samples is refused.
    """

    source = "CANN `ops-cv`, `objdetect/roi_align_rotated`"
    signature = "float[n, c, h, w], float[r, 6] -> float[r, c, output_height, output_width]"
    cann_opsets = {"mmdeploy": opsets(1, 1), "": opsets(11, 18)}

    output_height: int
    output_width: int
    spatial_scale: float
    sampling_ratio: int = 0
    aligned: bool = True
    clockwise: bool = False

    def infer(self, x: TensorType, rois: TensorType) -> TensorType:
        within(1, _MAX_SAMPLES, output_height=self.output_height, output_width=self.output_width)
        (y,) = super().infer(x, rois)
        not_empty(x)
        return result(y.dtype, y.shape)

    def decompose(self, g: Builder, x: Value, rois: Value) -> Value:
        (batch, channels, *image), bins = x.dims(4), [self.output_height, self.output_width]
        factors = [1, *[self.spatial_scale] * 4, -1 if self.clockwise else 1]
        scaled = finite(g, rois * factors, "rois")
        owners = g.Floor(clamped(g, scaled[:, 0], -1.0, 2.0**31))
        owners = in_range(g, owners, batch, "the image of a RoI")
        centres, sides = scaled[:, 2:0:-1] - 0.5 * self.aligned, scaled[:, 4:2:-1]
        sides = sides if self.aligned else g.Max(sides, 1.0)
        ratio = self.sampling_ratio
        counts = g.Ceil(sides / bins) if ratio <= 0 else sides * 0.0 + ratio
        used, counts = (counts[:, 0] > 0.0) & (counts[:, 1] > 0.0), g.Max(counts, 1.0)
        fits = ~(counts[:, 0] * counts[:, 1] > _MAX_SAMPLES / (bins[0] * bins[1]))
        message = f"a RoI takes more than {_MAX_SAMPLES} samples, which is the limit"
        counts = g.checked(counts, fits, message)
        images = Images(g, g.Transpose(x, perm=[0, 2, 3, 1]), image, channels)
        cosines, sines = g.Cos(scaled[:, 5]), g.Sin(scaled[:, 5])

        def pooled(roi: Value) -> list[Value]:
            def offsets(axis: int) -> Value:
                """The offsets from the centre, for each bin and each of its samples."""
                side, count = sides[roi][axis], counts[roi][axis]
                within = (g.cast(count_to(g, wide(g, count)), x.dtype) + 0.5) / count
                starts = g.cast(count_to(g, bins[axis]), x.dtype)[:, None]
                return (starts + within) * (side / bins[axis]) - side / 2.0

            v, u, cos, sin = offsets(0)[..., None, None], offsets(1), cosines[roi], sines[roi]
            places = centres[roi][0] + (v * cos - u * sin), centres[roi][1] + (v * sin + u * cos)
            inside, taps = used[roi], []
            for place, extent in zip(places, image, strict=True):
                inside &= ~(place < -1.0) & ~(place > extent)
                taps.append(linear_taps(g, clamped(g, place, 0.0, extent - 1)))
            samples = g.Where(inside[..., None], images.sample(g, owners[roi], taps), 0.0)
            return [g.ReduceMean(samples, axes=[1, 3], keepdims=0)]

        return g.either(
            rois.extent(0) > 0,
            lambda: g.Transpose(g.loop(rois.extent(0), pooled)[0], perm=[0, 3, 1, 2]),
            lambda: filled(g, 0, [0, channels, *bins], x),
        )
