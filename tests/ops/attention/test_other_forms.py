import numpy as np

from tests.support.samples import constant, example, held, normal, refused, softmax

FLASH, ROTARY = "NPUFlashAttention", "NPURotaryPositionEmbedding"
SWIN, HEADS = "NPUMaskedSoftmaxWithRelPosBias", "NPUMultiHeadAttention"
FORWARD, QKV = "NPUFusedAttentionScoreFwd", "NPUFusedAttentionLayernormQkvFwd"
ABSENT = constant([], np.float32)
Q, K, V = normal(2, 4, 3, 6), normal(2, 2, 5, 6), normal(2, 2, 5, 6, seed=1)
HIDE, PREFIX = normal(4, 3, 5) > 0.5, np.int64([0, 4])
ROW, COLUMN = np.ogrid[:3, :5]


def laid_out(x, layout):
    y = x.transpose(list(map("BNSD".index, layout.replace("H", "ND"))))
    return y.reshape(*y.shape[:2], -1) if "H" in layout else y


def flash(name, layout, hidden, optional=(), **attributes):
    def oracle(_, *others):
        q, k, v = map(np.float64, (Q, K, V))
        shift = others[2] if len(others) > 2 and others[2].size else 0
        scores = 0.5 * (q @ k.repeat(2, 1).swapaxes(2, 3) + shift)
        weights = np.nan_to_num(softmax(np.where(hidden, -np.inf, scores)))
        return laid_out(weights @ v.repeat(2, 1), layout)

    inputs = [*(np.ascontiguousarray(laid_out(x, layout)) for x in (Q, K, V)), *optional]
    settings = {"head_num": 4, "input_layout": layout, "scale": 0.5, "dtypes": (np.float32,)}
    return held(name, FLASH, inputs, oracle, **settings, **attributes)


def rotary(name, turned, extra=(), order=slice(None), **attributes):
    """`turned` is what the card says becomes of 1..8."""

    def oracle(x, cos, sin, *matrix):
        rotated = x @ matrix[0] if matrix else x[..., np.abs(turned) - 1] * np.sign(turned)
        return x[..., order] * cos + rotated * sin

    inputs = [normal(2, 3, 8), normal(1, 3, 8), normal(1, 3, 8, seed=1), *extra]
    return held(name, ROTARY, inputs, oracle, **attributes)


def swin(x, mask, bias):
    mask = 0 if mask is None else mask.reshape(3, 1, 4, 5)
    return softmax(x.reshape(2, 3, 2, 4, 5) * 0.5 + mask + bias).reshape(x.shape)


def by_head(x, length):
    return x.reshape(-1, length, 2, 3).transpose(0, 2, 1, 3)


def multi_head(query, key, value, wq, wk, wv, mask, wo, bq, bk, bv, bo):
    q = by_head((query @ wq.T + bq) / np.sqrt(3), 4)
    k, v = by_head(key @ wk.T + bk, 5), by_head(value @ wv.T + bv, 5)
    p = softmax(q @ k.swapaxes(2, 3) + mask)
    context = (p @ v).transpose(0, 2, 1, 3).reshape(-1, 6)
    return [context @ wo.T + bo, np.full(10, 255, np.uint8), q, k, v, np.float32(p), p, context]


def forward(q, k, v, mask):
    p = softmax(q @ k.swapaxes(2, 3) * 0.5 + mask)
    return [(p @ v).transpose(0, 2, 1, 3).reshape(6, 12), p, np.ones(p.shape, np.uint8)]


def norm_and_heads(x, wq, wk, wv, gamma, beta, *biases):
    mean, variance = x.mean(1), x.var(1)
    norm = (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5) * gamma + beta
    heads = [by_head(norm @ w + b, 4) for w, b in zip((wq, wk, wv), biases, strict=True)]
    return [norm, *heads, mean, variance]


def dropped(dim):
    return lambda a, b: [np.ones(a.shape, np.uint8), *[softmax(0.5 * a + b, dim)] * 2]


SQUARES, VECTORS = ([normal(*s, seed=seed) / 2 for seed in range(5)] for s in ((6, 6), (6,)))
LAYER = [normal(8, 6), normal(10, 6), normal(10, 6, seed=1), *SQUARES[:3], normal(2, 2, 4, 5)]
LAYER += [SQUARES[3], *VECTORS[:4]]
SIZES = {"attn_head_num": 2, "attn_dim_per_head": 3, "tgt_len": 4, "src_len": 5}
SIZES |= {"softmax_use_float": 1, "dropout_prob": 0.0}
ONE_HEAD = SIZES | {"attn_head_num": 1, "attn_dim_per_head": 1, "tgt_len": 1, "src_len": 2}
WINDOWS, BIAS = normal(6, 2, 4, 5), normal(2, 4, 5)
PAIR = [normal(2, 3, 4), normal(2, 3, 4, seed=1)]
BNSD = {"head_num": 4, "input_layout": "BNSD"}

SAMPLES = [
    flash("masked", "BSH", HIDE, [normal(2, 4, 3, 5), ABSENT, HIDE]),
    flash("time first", "SBH", False, [ABSENT] * 3),
    flash(
        "band",
        "BNSD",
        HIDE | (COLUMN < ROW - 1) | (COLUMN > ROW),
        [ABSENT, ABSENT, np.uint8(HIDE)],
        pre_tockens=1,
        next_tockens=0,
    ),
    flash(
        "prefix",
        "BSND",
        (COLUMN > ROW + 2) & (PREFIX.reshape(2, 1, 1, 1) <= COLUMN),
        [ABSENT, ABSENT, ABSENT, PREFIX],
        sparse_mode=5,
    ),
    example(
        FLASH,
        [[[[1]]], [[[1], [2]]], [[[10], [20]]], [3, 0]],
        [[[[12.6894]]]],
        head_num=1,
        input_layout="BSH",
        scale=0.5,
    ),
    rotary("halves", [-5, -6, -7, -8, 1, 2, 3, 4], mode=0),
    rotary("neighbours", [-2, 1, -4, 3, -6, 5, -8, 7], mode=1),
    rotary("quarters", [-3, -4, 1, 2, -7, -8, 5, 6], mode=2),
    rotary("sorted", [-2, -4, -6, -8, 1, 3, 5, 7], order=[0, 2, 4, 6, 1, 3, 5, 7], mode=3),
    rotary("matrix", None, [normal(8, 8)], mode=1),
    held("rank 4", SWIN, [WINDOWS, normal(3, 4, 5), BIAS], swin, scale_value=0.5),
    held(
        "rank 5",
        SWIN,
        [WINDOWS.reshape(2, 3, 2, 4, 5), normal(1, 3, 1, 4, 5), BIAS[None, None]],
        swin,
        scale_value=0.5,
    ),
    held("no mask", SWIN, [WINDOWS, None, BIAS[None]], swin, scale_value=0.5),
    held("biases", HEADS, LAYER, multi_head, **SIZES),
    example(
        HEADS,
        [[[1]], [[1], [2]], [[10], [20]], *[[[1]]] * 3, [[[[0, 0]]]], [[2]], *[ABSENT] * 3, [1]],
        [[[35.6212]]],
        **ONE_HEAD,
    ),
    held("more keys", FORWARD, [Q[:, :2].copy(), K, V, normal(2, 1, 3, 5)], forward, scale=0.5),
    held("last axis", "NPUDropoutWithAddSoftmax", PAIR, dropped(-1), alpha=0.5, prob=0.1),
    held("middle axis", "NPUDropoutWithAddSoftmax", PAIR, dropped(1), alpha=0.5, dim=1),
    held("biases", QKV, [LAYER[0], *SQUARES[:3], *VECTORS], norm_and_heads, seq_len=4, num_heads=2),
]

INVALID = [
    refused(FLASH, [Q, K, V], "keep_prob is 0.9", keep_prob=0.9, **BNSD),
    refused(FLASH, [Q, K, V], "sparse_mode is 6", sparse_mode=6, **BNSD),
    refused(FLASH, [Q, K, V, None, [1]], "found padding_mask", **BNSD),
    refused(FLASH, [Q, *[normal(2, 3, 5, 6)] * 2], "key has 3 heads", **BNSD),
    refused(ROTARY, [normal(1, 2, 6)] * 3, "expected a multiple of 4", mode=2),
    refused(SWIN, [WINDOWS, normal(4, 4, 5), BIAS], "x has 6 windows, expected a multiple of 4"),
    refused(SWIN, [WINDOWS, normal(3, 2, 4, 5), BIAS], "which all heads share"),
    refused(HEADS, LAYER, "dropout_prob is 0.5", **SIZES | {"dropout_prob": 0.5}),
    refused(HEADS, LAYER, "query has 8 rows", **SIZES | {"tgt_len": 3}),
    refused(FORWARD, [Q, Q, Q, [0]], "keep_prob is 0.5", scale=1.0, keep_prob=0.5),
    refused("NPUDropoutWithAddSoftmax", PAIR, "axis 3 is out of range", alpha=1.0, dim=3),
    refused(QKV, [LAYER[0], *SQUARES[:3], *VECTORS], "x has width 6", seq_len=4, num_heads=4),
]
