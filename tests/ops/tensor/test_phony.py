import numpy as np
import pytest

import ortops
from tests.support.routes import ROUTES, assert_same, run
from tests.support.samples import EVERY_TYPE, Invalid, Sample, counting

TILES = [counting(1, 2, start=2 * k) for k in range(6)]
WHOLE, X = counting(2, 6), counting(4, 6)
COLUMNS_FIRST = np.float32([[0, 1, 4, 5, 8, 9], [2, 3, 6, 7, 10, 11]])


def concat(name, tiles, attributes, whole, **rest):
    return Sample(name, "PhonyConcat", tiles, attributes, expected=[whole], **rest)


def split(name, whole, attributes, tiles, **rest):
    return Sample(name, "PhonySplit", [whole], attributes, expected=tiles, **rest)


SAMPLES = [
    concat(
        "grid",
        TILES,
        {"concat_dim": [1, 0], "N": [3, 2]},
        WHOLE,
        dtypes=EVERY_TYPE,
        graph="PhonyConcat",
    ),
    concat("columns first", TILES, {"concat_dim": [0, 1], "N": [2, 3]}, COLUMNS_FIRST),
    concat("defaults", TILES, {"concat_dim": [], "N": []}, counting(6, 2)),
    concat("one axis twice", TILES, {"concat_dim": [1, -1], "N": [2, 3]}, counting(1, 12)),
    concat("one tile", [X], {}, X),
    concat("empty", [counting(2, 0)] * 2, {}, counting(4, 0), dtypes=(np.float32, object)),
    split(
        "grid",
        WHOLE,
        {"split_dim": [0, 1], "num_split": [2, 3]},
        TILES,
        dtypes=EVERY_TYPE,
        graph="PhonySplit",
    ),
    split("columns first", COLUMNS_FIRST, {"split_dim": [1, 0], "num_split": [3, 2]}, TILES),
    split("defaults", counting(6, 2), {}, TILES),
    split("one axis twice", counting(1, 12), {"split_dim": [-1, 1], "num_split": [2, 3]}, TILES),
    split(
        "empty", counting(0, 4), {"split_dim": [0, 1], "num_split": [2, 2]}, [counting(0, 2)] * 4
    ),
]

INVALID = [
    Invalid("count", "PhonyConcat", TILES, {"N": [4]}, says="found 6 inputs, expected 4"),
    Invalid("lists", "PhonyConcat", TILES, {"N": [2, 3]}, says="lists of one length"),
    Invalid("signs", "PhonyConcat", TILES, {"concat_dim": [0, 1], "N": [-2, -3]}, says="1 or more"),
    Invalid("axis", "PhonyConcat", TILES, {"concat_dim": [2]}, says="axis 2 is out of range"),
    Invalid("unequal", "PhonyConcat", [X, WHOLE], says=r"shape \[2, 6\], expected \[4, 6\]"),
    Invalid("ranks", "PhonyConcat", [counting(1), counting(1, 1)], says="rank.* is 2, expected 1"),
    Invalid("types", "PhonyConcat", [X, X.astype(np.int8)], says="int8, expected float32"),
    Invalid("uneven", "PhonySplit", [X], output_count=3, says="extent 4, expected a multiple of 3"),
    Invalid("count", "PhonySplit", [X], {"num_split": [2]}, output_count=4, says="4 outputs"),
    Invalid(
        "uneven at the second step",
        "PhonySplit",
        [X],
        {"split_dim": [1, -1], "num_split": [2, 2]},
        output_count=4,
        says="extent 6, expected a multiple of 4",
    ),
]


@pytest.mark.parametrize("route", ROUTES)
def test_tiles_start_at_the_byte_offsets_of_the_upstream_test(route):
    tiles = [np.full((1, 2, 2, 4, 8), k, np.float16) for k in range(4)]
    sample = concat("", tiles, {"concat_dim": [3, 1], "N": [2, 2]}, X)
    (whole,) = run(route, sample.model(), sample.feeds())
    assert whole.shape == (1, 4, 2, 8, 8)
    assert [2 * np.argmax(whole.ravel() == k) for k in range(4)] == [0, 64, 512, 576]


@pytest.mark.parametrize("route", ROUTES)
def test_many_tiles(route):
    tiles = [counting(1, 2, start=2 * k) for k in range(300)]
    sample = concat("", tiles, {"concat_dim": [1, 0], "N": [20, 15]}, counting(15, 40))
    assert_same(run(route, sample.model(), sample.feeds()), sample.outputs())


@pytest.mark.parametrize(
    ("sample", "says"),
    [
        (SAMPLES[1], "axes of concat_dim"),
        (SAMPLES[7], "axes of split_dim"),
        (concat("", TILES, {"keep_input_offset": 0}, counting(6, 2)), "keep_input_offset is 0"),
        (split("", counting(6, 2), {"keep_output_offset": 0}, TILES), "keep_output_offset is 0"),
    ],
)
def test_a_layout_that_the_device_would_not_give_runs_with_a_warning(sample, says):
    with pytest.warns(ortops.OrtOpsWarning, match=f"the_node.*{says}"):
        assert_same(run("auto", sample.model(), sample.feeds()), sample.outputs())


def test_a_count_of_one_does_not_upset_the_axis_order():
    sample = concat("", TILES, {"concat_dim": [0, 1], "N": [1, 6]}, counting(1, 12))
    assert_same(run("auto", sample.model(), sample.feeds()), sample.outputs())


def test_a_scalar_attribute_means_a_list_of_one():
    sample = concat("", TILES, {"concat_dim": 1, "N": 6.0, "stray": "x"}, counting(1, 12))
    assert_same(run("auto", sample.model(), sample.feeds()), sample.outputs())
