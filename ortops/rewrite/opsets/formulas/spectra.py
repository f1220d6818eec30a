"""Fourier transforms of a fixed length, as products with constants."""

import numpy as np
from onnx_ir import DataType

from ortops.definition import Array, Builder, Value
from ortops.limits import MAX_FOURIER_LENGTH
from ortops.rewrite.draft import Draft, Results
from ortops.rewrite.node_view import CannotRewrite, fixed, static
from ortops.rewrite.opsets.formulas.table import formula


def _basis(
    length: int, parts: int, dtype: DataType, *, onesided: bool, inverse: bool = False
) -> Array:
    """[length, parts, bins, 2]: what the real and perhaps the imaginary part of each sample add to each bin."""
    if not 0 < length <= MAX_FOURIER_LENGTH:
        raise CannotRewrite(
            f"its length is {length}, and ortops writes out 1 to {MAX_FOURIER_LENGTH}"
        )
    turns = np.outer(np.arange(length), np.arange(length // 2 + 1 if onesided else length)) % length
    wave: Array = np.exp((2j if inverse else -2j) * np.pi * turns / length).round(15) / (
        length if inverse else 1
    )
    if parts == 1:
        # PyTorch exports atan2(0, -1) as -pi, and computes it as pi. Less than a rounding's worth of
        # imaginary part gives a real bin the phase pi in both.
        wave[:, ~wave.imag.any(0)] *= 1 - 1j * float(dtype.eps) / 4
    waves = np.stack([wave, 1j * wave][:parts], 1)
    return np.asarray(np.stack([waves.real, waves.imag], -1) + 0.0)  # Without negative zeros.


@formula("STFT")
def _short_time(g: Builder, call: Draft) -> Results:
    x, window = call.x, call.input("window")
    (step,), given = call.numbers("frame_step") or [1], call.numbers("frame_length")
    (length,) = given or static(window.extent(0) if window else x.extent(1))
    (parts,) = static(x.extent(2)) if call.rank == 3 else (1,)
    basis = _basis(length, parts, x.dtype, onesided=call["onesided"])
    filters = basis.reshape(length, parts, -1).T
    if window and (taper := fixed(window)) is not None:
        filters, window = filters * taper.astype(np.float64), None
    weights = g.constant(filters, x.dtype)
    signal = g.Transpose(x, perm=[0, 2, 1]) if call.rank == 3 else x[:, None]
    weights = weights * window if window else weights
    y = g.Conv(signal, weights, kernel_shape=[length], strides=[step])
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1]), [0, 0, *basis.shape[2:]])


@formula("DFT")
def _transform(g: Builder, call: Draft) -> Results:
    if call["inverse"] and call["onesided"]:
        return None
    x, rank = call.x, call.rank
    axis = (call.numbers("axis") or [-2])[0] % rank
    samples, parts = static(x.extent(axis), x.extent(-1))
    (length,) = call.numbers("dft_length") or [samples]
    basis = _basis(length, parts, x.dtype, onesided=call["onesided"], inverse=call["inverse"])
    # A longer signal is cut, and a shorter one padded with zeros.
    table = np.pad(basis[:samples], [(0, max(samples - length, 0)), (0, 0), (0, 0), (0, 0)])
    order = [*(each for each in range(rank - 1) if each != axis), axis, rank - 1]
    rows = g.Reshape(_turned(g, x, order), [*[0] * (rank - 2), samples * parts])
    y = rows @ g.constant(table.reshape(samples * parts, -1), x.dtype)
    y = g.Reshape(y, [*[0] * (rank - 2), *basis.shape[2:]])
    return _turned(g, y, np.argsort(order).tolist())


def _turned(g: Builder, x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else g.Transpose(x, perm=order)
