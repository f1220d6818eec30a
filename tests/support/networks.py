"""Attention as a plain loop, written from its definition."""

import numpy as np


def attend(q, k, v, scale=1.0, bias=0.0, visible=lambda b, i, j: True):
    """On [B, heads, S, D], in float64."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    bias, y = np.broadcast_to(np.float64(bias), (*q.shape[:3], k.shape[2])), np.zeros(q.shape)
    for b, h, i in np.ndindex(q.shape[:3]):
        own, seen = (
            h // (q.shape[1] // k.shape[1]),
            [j for j in range(k.shape[2]) if visible(b, i, j)],
        )
        if seen:
            weights = np.exp(scale * k[b, own, seen] @ q[b, h, i] + bias[b, h, i, seen])
            y[b, h, i] = weights / weights.sum() @ v[b, own, seen]
    return y
