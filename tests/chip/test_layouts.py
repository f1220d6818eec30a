"""Each layout, by the formula for where one element lies."""

import math

import numpy as np
import pytest

import ortops
from tests.support.dump_writer import Stored, fractal_nz, nc1hwc0, placed, up, write_raw


def numbered(*shape):
    return np.arange(100, 100 + math.prod(shape), dtype=np.float32).reshape(shape)


def read(tmp_path, stored):
    (tensor,) = ortops.read_dump(write_raw(tmp_path, "Op", "n", 1, [stored]))
    return tensor.array


def filters(x, groups=1, c0=16):
    (n, c, *kernel), per = x.shape, len(x) // groups
    e = min(groups, math.lcm(math.lcm(c, c0) // c, math.lcm(per, 16) // per))
    (d, h, w), c1 = [1, *kernel][-3:], up(e * c, c0)

    def where(n, i, *spatial):
        (z, y, x), j = [0, *spatial][-3:], n // per
        i, n = j % e * c + i, j % e * per + n % per
        return (((j // e * d + z) * c1 + i // c0) * h + y) * w + x, n // 16, n % 16, i % c0

    return placed(x, (up(groups, e) * d * c1 * h * w, up(e * n // groups), 16, c0), where)


def thin(x):
    def where(n, c, y, z):
        k = (y * x.shape[3] + z) * 4 + c
        return k // 16, n // 16, n % 16, k % 16

    return placed(x, (up(4 * x.shape[2] * x.shape[3]), up(len(x)), 16, 16), where)


def volume(x):
    n, c, d, h, w = x.shape
    return placed(x, (n, d, up(c), h, w, 16), lambda n, c, d, h, w: (n, d, c // 16, h, w, c % 16))


def zz(x):
    shape = (up(x.shape[0]), up(x.shape[1]), 16, 16)
    return placed(x, shape, lambda m, k: (m // 16, k // 16, m % 16, k % 16))


def matrix_z(x):
    shape = (up(x.shape[0]), up(x.shape[1]), 16, 16)
    return placed(x, shape, lambda k, n: (k // 16, n // 16, n % 16, k % 16))


def diagonal(x):
    n, c, h, w = x.shape
    shape = (up(c), h, w, n, 16, 16)
    return placed(x, shape, lambda n, c, h, w: (c // 16, h, w, n, c % 16, c % 16))


@pytest.mark.parametrize(
    ("layout", "shape", "lay"),
    [
        ("NC1HWC0", (2, 19, 3, 5), nc1hwc0),
        ("NC1HWC0", (1, 16, 16, 16), nc1hwc0),
        ("NC1HWC0", (1, 35, 2, 3), lambda x: nc1hwc0(x, 32)),
        ("NC1HWC0_C04", (1, 3, 2, 5), lambda x: nc1hwc0(x, 4)),
        ("NC1HWC0", (100,), lambda x: nc1hwc0(x.reshape(1, -1, 1, 1))),
        ("NC1HWC0", (3, 20), lambda x: nc1hwc0(x.reshape(3, -1, 1, 1))),
        ("NDC1HWC0", (2, 17, 2, 3, 4), volume),
        ("FRACTAL_NZ", (19, 35), fractal_nz),
        ("FRACTAL_NZ", (2, 3, 16, 16), fractal_nz),
        ("FRACTAL_NZ", (17, 40), lambda x: fractal_nz(x, 32)),
        ("FRACTAL_ZZ", (19, 35), zz),
        ("FRACTAL_Z", (19, 35), matrix_z),
        ("FRACTAL_Z", (20, 19, 2, 3), filters),
        ("FRACTAL_Z_3D", (17, 18, 2, 1, 3), filters),
        ("FRACTAL_Z_C04", (18, 3, 3, 2), thin),
        ("C1HWNCoC0", (1, 18, 2, 3), diagonal),
        ("NHWC", (2, 3, 4, 5), lambda x: x.transpose(0, 2, 3, 1)),
        ("HWCN", (2, 3, 4, 5), lambda x: x.transpose(2, 3, 1, 0)),
    ],
)
def test_a_layout_is_undone(tmp_path, layout, shape, lay):
    x = numbered(*shape)
    np.testing.assert_array_equal(read(tmp_path, Stored(lay(x), layout, shape)), x, strict=True)


@pytest.mark.parametrize(
    ("shape", "groups"),
    [((64, 1, 2, 2), 64), ((20, 1, 3, 2), 20), ((24, 8, 1, 2), 3), ((80, 3, 1, 1), 20)],
)
def test_grouped_filters(tmp_path, shape, groups):
    stored = Stored(filters(x := numbered(*shape), groups), "FRACTAL_Z", shape, groups=groups)
    assert groups != 64 or stored.array.shape == (16, 1, 16, 16)
    np.testing.assert_array_equal(read(tmp_path, stored), x)


def test_the_original_layout_names_the_axes(tmp_path):
    x = numbered(1, 4, 4, 4)
    stored = Stored(nc1hwc0(x.transpose(0, 3, 1, 2)), "NC1HWC0", x.shape, ("n", 0), "NHWC")
    np.testing.assert_array_equal(read(tmp_path, stored), x)


@pytest.mark.parametrize(
    ("layout", "cause"), [("FRACTAL_ZN_LSTM", "does not know"), ("NC1HWC0", "is no NC1HWC0 of")]
)
def test_what_cannot_be_undone_is_refused(tmp_path, layout, cause):
    with pytest.raises(ortops.OrtOpsError, match=f"Op.n.1.*{cause}"):
        read(tmp_path, Stored(numbered(1, 1, 2, 2, 16), layout, (1, 20, 2, 2)))
