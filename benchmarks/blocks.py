"""A mixture of experts and an unpadded BERT, against their plain exports."""

from collections.abc import Iterator

import numpy as np
import torch
from transformers import BertConfig, BertModel

from benchmarks.harness import Row, ours, race, stock
from tests.interop import bert, experts


def blocks() -> Iterator[Row]:
    torch.manual_seed(0)
    block = experts.Experts(512, 1024, 8, 2).requires_grad_(False)
    fused, plain = (experts.exported(block, each) for each in (True, False))
    for tokens in (1, 1024):
        feeds = {"x0": torch.randn(tokens, 512).numpy()}
        ways = {"ours": ours(fused, feeds), "plain": stock(plain, feeds)}
        np.testing.assert_allclose(ways["ours"]()[0], ways["plain"]()[0], atol=1e-4)
        t = race(ways, repeat=20 if tokens == 1 else 1)
        work = f"8 experts, 2 for each of {tokens:,} token{'s' * (tokens > 1)}"
        yield Row(work, "its plain export", t["ours"], t["plain"], 1.25)

    source = BertModel(BertConfig()).requires_grad_(False)
    unpadded, plain = bert.exported(source, torch.float16), bert.exported(source)
    for name, lengths in (("full", [128] * 4), ("ragged", [128, 20, 45, 70]), ("full", [384])):
        mask = np.int64(np.arange(max(lengths)) < np.c_[lengths])
        feeds = {"x0": mask * np.arange(max(lengths)), "x1": mask}
        ways = {"ours": ours(unpadded, feeds), "plain": stock(plain, feeds)}
        np.testing.assert_allclose(*(way()[0][mask > 0] for way in ways.values()), atol=0.02)
        t = race(ways, rounds=3)
        work = f"BERT-base, unpadded, {len(lengths)} by {max(lengths)} tokens, {name}"
        yield Row(work, "its plain export", t["ours"], t["plain"], 1.25)
