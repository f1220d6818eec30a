"""More queries than one block holds."""

import numpy as np
import pytest

from tests.support.routes import assert_same, lower_quietly, open_session, parse, run, stock
from tests.support.samples import normal

ROUTES = ("auto", "lowered")
PROMPT = """g (float[b, 4, s, 8] q, float[b, 2, t, 8] k, float[b, 2, t, 8] v {inputs}) => (y) {{
    y = npu.NPUPromptFlashAttention <num_heads = 4, num_key_value_heads = 2, scale_value = 0.3,
        input_layout = "BNSD", {settings}> (q, k, v {names})
}}"""


def expected(q, k, v, seen, bias=0):
    k, v = (np.float64(x).repeat(2, axis=1) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) * 0.3 + bias) * seen
    return np.float32(weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300))


def operands(queries, keys):
    sizes = {"q": (4, queries), "k": (2, keys), "v": (2, keys)}
    return {name: normal(2, *size, 8, seed=i) for i, (name, size) in enumerate(sizes.items())}


@pytest.mark.parametrize(("queries", "keys"), [(300, 300), (129, 400), (390, 140), (256, 1)])
@pytest.mark.parametrize(
    ("settings", "seen"),
    [
        ("sparse_mode = 0", lambda i, j, d: j >= 0),
        ("sparse_mode = 2", lambda i, j, d: j <= i),
        ("sparse_mode = 3", lambda i, j, d: j <= i + d),
        (
            "sparse_mode = 4, pre_tokens = 70, next_tokens = 5",
            lambda i, j, d: (i + d - 70 <= j) & (j <= i + d + 5),
        ),
        (
            "sparse_mode = 4, pre_tokens = 200, next_tokens = -150",
            lambda i, j, d: (i + d - 200 <= j) & (j <= i + d - 150),
        ),
    ],
)
def test_bands(queries, keys, settings, seen):
    model, feeds = (
        parse(PROMPT.format(inputs="", names="", settings=settings)),
        operands(queries, keys),
    )
    y = expected(*feeds.values(), seen(*np.ogrid[:queries, :keys], keys - queries))
    for route in ROUTES:
        assert_same(run(route, model, feeds), [y], 3e-6)


@pytest.mark.parametrize("settings", ["pre_tokens = 150, next_tokens = 9", "sparse_mode = 3"])
def test_a_shift_a_mask_and_lengths(settings):
    inputs = ", float[1, 4, 310, 340] shift, bool[310, 340] mask, int64[b] rows, int64[b] columns"
    model = parse(
        PROMPT.format(inputs=inputs, names=", shift, mask, rows, columns", settings=settings)
    )
    qkv, shift, mask = operands(300, 330), normal(1, 4, 310, 340), normal(310, 340) > 0.5
    rows, columns = np.array([300, 131]), np.array([200, 270])
    (i, j), s, t = np.ogrid[:300, :330], *(x.reshape(2, 1, 1, 1) for x in (rows, columns))
    band = j <= i + t - s if "3" in settings else (i - 150 <= j) & (j <= i + 9) & ~mask[:300, :330]
    y = expected(*qkv.values(), band & (i < s) & (j < t), shift[..., :300, :330])
    feeds = qkv | {"shift": shift, "mask": mask, "rows": rows, "columns": columns}
    assert_same(stock(lower_quietly(model, guards=False)).run(None, feeds), [y], 3e-6)
    for route in ROUTES:
        assert_same(run(route, model, feeds), [y], 3e-6)


@pytest.mark.parametrize("name", ["k", "v"])
def test_a_nan_reaches_only_the_queries_that_see_it(name):
    model = parse(PROMPT.format(inputs="", names="", settings="sparse_mode = 2"))
    feeds = operands(300, 300)
    y = expected(*feeds.values(), np.tri(300))
    feeds[name][1, 0, 200], y[1, :2, 200:] = np.nan, np.nan
    for route in ROUTES:
        assert_same(run(route, model, feeds), [y], 3e-6)


def test_a_short_prompt_of_a_known_length_needs_no_loop():
    text = PROMPT.format(inputs="", names="", settings="sparse_mode = 2")
    for length, loops in (("100", 0), ("s", 1)):
        nodes = lower_quietly(parse(text.replace("4, s,", f"4, {length},"))).graph.node
        assert [node.op_type for node in nodes].count("Loop") == loops


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (5, 5), (128, 128), (5, 9), (9, 5)])
@pytest.mark.parametrize("mode", [2, 3])
def test_short_prompts_of_an_open_length(queries, keys, mode):
    model = parse(PROMPT.format(inputs="", names="", settings=f"sparse_mode = {mode}"))
    feeds, seen = operands(queries, keys), np.tri(queries, keys, (mode == 3) * (keys - queries))
    y = expected(*feeds.values(), seen)
    assert_same(run("auto", model, feeds), [y], 3e-6)
    assert_same(run("auto", model, {name: x[:0] for name, x in feeds.items()}), [y[:0]])


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 1e30])
def test_the_fused_kernel_hides_and_spreads_nothing(odd):
    model = parse(PROMPT.format(inputs="", names="", settings="sparse_mode = 2"))
    sessions = [open_session(route, model) for route in ("auto", "python")]
    for name in "qkv":
        feeds = operands(6, 6)
        feeds[name][1, 0, 3, 2] = odd
        found, wanted = (each.run(None, feeds) for each in sessions)
        assert np.isfinite(found[0][:, :, :3]).all()
        assert_same(found, wanted, 1e-5)
