"""The simulation against errors that were measured on real Ascend 310B boards.

    git clone https://github.com/zhouxzh/mediapipe_hand_ascend310b palm
    git -C palm checkout 9bdd0d9
    python -m benchmarks.boards palm

It prints the figures of docs/chips.md. The status is 1 if a mean is off by more than 5%.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

import ortops

_STEM = "models/onnx/mediapipe_legacy_0_10_14_palm_detection_lite"
ORIGINAL = f"ascend310b_onnx/{_STEM}.onnx"
REWRITTEN = f"{_STEM}_downsample_resize_maxpool_slices.onnx"
_FIRST_SEED, _TOLERANCE = 20261705, 0.05
_OUTPUTS = ("boxes", "scores")


class Measurement(NamedTuple):
    model: str
    mode: str
    soc: str
    samples: int
    figures: dict[tuple[str, str], float]
    """The board's, by output and measure."""


MEASUREMENTS = [
    Measurement(ORIGINAL, "fp16", "Ascend310B1", 10, {
        ("boxes", "mean"): 1.314462, ("boxes", "95th percentile"): 4.596044, ("boxes", "largest"): 22.685806,
        ("scores", "mean"): 0.353768, ("scores", "95th percentile"): 1.303941, ("scores", "largest"): 3.369934,
    }),
    Measurement(REWRITTEN, "origin", "Ascend310B4", 100, {
        ("boxes", "mean"): 0.00392648, ("boxes", "95th percentile"): 0.0155512, ("boxes", "largest"): 0.0826664,
        ("scores", "mean"): 0.00116983, ("scores", "95th percentile"): 0.00409853, ("scores", "largest"): 0.0229282,
    }),
    Measurement(REWRITTEN, "force_fp32", "Ascend310B4", 100, {("boxes", "mean relative"): 0.01601705}),
]  # fmt: skip


def measured(exact: np.ndarray, simulated: np.ndarray) -> dict[str, float]:
    """Of one output, with a row for each sample. A percentile is that of the worst sample."""
    error = np.abs(exact - simulated).reshape(len(exact), -1)
    return {
        "mean": error.mean(),
        "95th percentile": np.percentile(error, 95, axis=1).max(),
        "largest": error.max(),
        "mean relative": (error / np.maximum(np.abs(exact).reshape(error.shape), 1e-6)).mean(),
    }


def rows(clone: Path) -> Iterator[tuple[str, float, float]]:
    reference = onnxruntime.InferenceSession(clone / ORIGINAL)
    for model, mode, soc, samples, figures in MEASUREMENTS:
        chip = ortops.InferenceSession(clone / model, precision=ortops.Precision(mode, soc))
        draws = map(np.random.default_rng, range(_FIRST_SEED, _FIRST_SEED + samples))
        feeds = [{"input_1": each.random((1, 192, 192, 3), np.float32)} for each in draws]
        exact, simulated = (
            dict(zip(_OUTPUTS, zip(*(x.run(None, f) for f in feeds), strict=True), strict=True))
            for x in (reference, chip)
        )
        for (output, measure), on_board in figures.items():
            ours = measured(np.array(exact[output]), np.array(simulated[output]))[measure]
            name = "original" if model == ORIGINAL else "rewritten"
            yield (
                f"{name}, `{mode}`, {soc.removeprefix('Ascend')} | {output}, {measure}",
                on_board,
                ours,
            )


def main(clone: str) -> None:
    onnxruntime.set_default_logger_severity(3)
    print("| Model, mode, chip | Error | Board | ortops | Off by |\n|---|---|--:|--:|--:|")
    worst = 0.0
    for what, on_board, ours in rows(Path(clone)):
        off = ours / on_board - 1
        worst = max(worst, abs(off) if "mean" in what else 0)
        print(f"| {what} | {on_board:.4g} | {ours:.4g} | {off:+.1%} |")
    sys.exit(bool(worst > _TOLERANCE))


if __name__ == "__main__":
    main(*sys.argv[1:])
