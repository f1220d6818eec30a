"""The five core operators, and the bridge."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator

import ortops
from benchmarks.harness import THREADS, Row, mean_row, ours, parse, race, stock
from ortops.ops import fast

BIG = 2**22
# N, C, H, block, stride, pad
FOLDS = [
    (4, 64, 56, 3, 1, 1),
    (8, 192, 28, 3, 2, 1),
    (8, 3, 224, 16, 16, 0),
    (5, 40, 120, 7, 3, 3),
    (1, 3, 1024, 128, 64, 0),
    (4, 96, 64, 2, 2, 0),
]
COPY = "a copy of its bytes"


def _data(*shape: int, dtype: Any = np.float32) -> Any:
    return np.random.default_rng(0).random(shape).astype(dtype)


def _copy(x: Any) -> Callable[[], None]:
    return functools.partial(np.copyto, np.empty_like(x), x)


def random() -> Iterator[Row]:
    feeds = {"x": _data(BIG)}
    model = parse("g (float[n] x) => (y) { y = RandomUniformLike <seed = 42.0, low = -1.0> (x) }")
    compiled, plain = ours(model, feeds), ours(model, feeds)

    def without_numba() -> Any:
        with mock.patch.object(fast, "MIN_ELEMENTS", 2**62):
            return plain()

    (first,) = compiled()
    np.testing.assert_array_equal(first, without_numba()[0])
    np.testing.assert_array_equal(first[:2], np.float32([0.4163028, 0.26858163]) * 2 - 1)
    t = race(
        {
            "fast": compiled,
            "plain": without_numba,
            "stock": stock(model, feeds),
            "copy": _copy(first),
        }
    )
    yield Row("RandomUniformLike, 4M floats, `fast`", "stock ORT", t["fast"], t["stock"], 0.25)
    yield Row("RandomUniformLike, 4M floats, NumPy", "stock ORT", t["plain"], t["stock"], 1.5)
    yield Row("RandomUniformLike, 4M floats, `fast`", COPY, t["fast"], t["copy"])


def _fold(case: tuple[int, ...], rank: int = 2, kind: str = "float") -> tuple[onnx.ModelProto, Any]:
    batch, channels, image, block, stride, pad = case
    shape = (batch, channels * block**rank, ((image + 2 * pad - block) // stride + 1) ** rank)
    body = f"""i = Constant <value_ints = {[image] * rank}> () b = Constant <value_ints = {[block] * rank}> ()
        y = Col2Im <strides = {[stride] * rank}, pads = {[pad] * 2 * rank}> (x, i, b)"""
    model = parse(f"g ({kind}[n, {shape[1]}, {shape[2]}] x) => (y) {{ {body} }}")
    return model, _data(*shape, dtype=np.float32 if kind == "float" else np.float64)


def col2im() -> Iterator[Row]:
    torch.set_num_threads(THREADS)
    rows: dict[tuple[str, str, float | None], list[Row]] = {}
    for case in FOLDS:
        model, x = _fold(case)
        feeds, (_, _, image, block, stride, pad) = {"x": x}, case
        fold = functools.partial(
            torch.nn.functional.fold, torch.from_numpy(x), image, block, 1, pad, stride
        )
        ways = {
            "`auto`": ours(model, feeds),
            "lowered": stock(ortops.lower(model), feeds),
            "`python`, `fast`": ours(model, feeds, "python"),
            "ORT's kernel": stock(model, feeds),
        }
        for way in ways.values():
            np.testing.assert_allclose(way()[0], fold().numpy(), rtol=1e-5)
        t = race({**ways, "`fold`": fold, COPY: _copy(x)}, rounds=6)
        for key in (
            ("`auto`", "ORT's kernel", 1.05),
            ("lowered", "`fold`", 1.25),
            ("`python`, `fast`", "`fold`", 1.0),
            ("`python`, `fast`", COPY, None),
        ):
            rows.setdefault(key, []).append(Row("", key[1], t[key[0]], t[key[1]]))
    for (way, _, target), cases in rows.items():
        worst = max(row.ratio for row in cases)
        yield mean_row(f"Col2Im 2-D, {way}, mean of six (worst {worst:.2f})", cases, target)
    for name, rank, kind, case in (
        ("3-D", 3, "float", (1, 2, 16, 3, 1, 1)),
        ("float64", 2, "double", (1, 4, 56, 3, 1, 1)),
    ):
        model, x = _fold(case, rank, kind)
        start = time.perf_counter()
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
        theirs, way = (time.perf_counter() - start) * 1e3, ours(model, {"x": x})
        np.testing.assert_allclose(way()[0], expected, rtol=1e-5)
        yield Row(f"Col2Im {name}, `auto`", "onnx's reference", race({"": way})[""], theirs)


def movement() -> Iterator[Row]:
    feeds = {"x": _data(2048, 2048)}
    arguments = "<int64[2] s = {8, 16}, int64[2] e = {2008, 2016}, int64 axis = {1}>"
    for name, dialect, standard in (
        (
            "PhonyConcat",
            "y = PhonyConcat <concat_dim = [1]> (x, x)",
            "y = Concat <axis = 1> (x, x)",
        ),
        (
            "Slice",
            "y = ortops.Slice <offsets = [8, 16], size = [2000, 2000]> (x)",
            "y = Slice(x, s, e)",
        ),
        (
            "Split",
            "y, z = ortops.Split <num_split = 2> (axis, x)",
            "y, z = Split <axis = 1, num_outputs = 2> (x)",
        ),
    ):
        outputs = dialect.partition(" =")[0]
        models = [
            parse(f"g (float[n, m] x) => ({outputs}) {arguments} {{ {each} }}")
            for each in (dialect, standard)
        ]
        ways = {
            "auto": ours(models[0], feeds),
            "python": ours(models[0], feeds, "python"),
            "stock": stock(models[1], feeds),
        }
        expected = np.stack(ways["stock"]())
        for way in ways.values():
            np.testing.assert_array_equal(np.stack(way()), expected)
        t = race({**ways, "copy": _copy(expected)}, rounds=20)
        yield Row(
            f"{name}, `auto`, symbolic shapes", "the standard node", t["auto"], t["stock"], 1.1
        )
        yield Row(f"{name}, `python`", COPY, t["python"], t["copy"])


def bridge() -> Iterator[Row]:
    for size, repeat, name in ((BIG, 1, "4M"), (4, 2000, "4")):
        feeds = {"x": _data(size)}
        identity = ours(parse("g (float[n] x) => (y) { y = PhonyConcat(x) }"), feeds, "python")
        np.testing.assert_array_equal(identity()[0], feeds["x"])
        negate = stock(parse("g (float[n] x) => (y) { y = Neg(x) }"), feeds)
        t = race({"ours": identity, "stock": negate}, rounds=15, repeat=repeat)
        yield Row(f"An identity Python op, {name} floats", "ORT's `Neg`", t["ours"], t["stock"])
