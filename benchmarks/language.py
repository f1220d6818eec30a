"""A pretrained language model with torch_npu's fused operators, and long attention."""

import tracemalloc
from collections.abc import Iterator

import numpy as np
import onnxruntime
import torch
from transformers import AutoTokenizer, LlamaForCausalLM

import ortops
from benchmarks.harness import Row, options, ours, parse, race
from tests.interop.llama import exported, greedy

_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def language() -> Iterator[Row]:
    source = (
        LlamaForCausalLM.from_pretrained(_NAME, dtype=torch.float32).eval().requires_grad_(False)
    )
    model, torch_rng = exported(source, fused=True), torch.Generator().manual_seed(0)
    prompt = AutoTokenizer.from_pretrained(_NAME)(
        "The capital of France is", return_tensors="pt"
    ).input_ids
    text = greedy(lambda ids: source(ids).logits, prompt, 12)
    inputs = [
        torch.randint(1000, shape, generator=torch_rng) for shape in ((1, 1), (3, 17), (2, 64))
    ]
    expected, worst = [source(ids).logits.numpy() for ids in inputs], 0.0
    for route in ("lowered", "python", "graph", "auto"):
        if route == "lowered":
            session = onnxruntime.InferenceSession(
                ortops.lower(model).SerializeToString(), options()
            )
        else:
            session = ortops.InferenceSession(model, options(), backend=route)
        for ids, logits in zip(inputs, expected, strict=True):
            worst = max(worst, np.abs(session.run(None, {"x0": ids.numpy()})[0] - logits).max())
        assert torch.equal(
            greedy(lambda ids, s=session: s.run(None, {"x0": ids.numpy()})[0], prompt, 12), text
        )
    assert worst < 1e-3, worst
    plain = onnxruntime.InferenceSession(
        exported(source, fused=False).SerializeToString(), options()
    )
    for length in (1, 512):
        feeds = {"x0": np.arange(length)[None]}
        ways = {
            name: lambda s=s, f=feeds: s.run(None, f)
            for name, s in (("ours", session), ("plain", plain))
        }
        t = race(ways, rounds=9 if length == 1 else 2)
        work = f"SmolLM2-135M, {length} token{'s' * (length > 1)} (logits within {worst:.0e})"
        yield Row(work, "its plain export", t["ours"], t["plain"], 1.05)


def attention() -> Iterator[Row]:
    v = np.random.default_rng(0).random((1, 8, 8192, 64), np.float32)
    node = 'y = npu.NPUPromptFlashAttention <num_heads = 8, input_layout = "BNSD", sparse_mode = 2> (v, k, v)'
    way = ours(
        parse(f"g (float{list(v.shape)} v, float{list(v.shape)} k) => (y) {{ {node} }}"),
        {"v": v, "k": 0 * v},
        "python",
    )
    tracemalloc.start()
    (y,) = way()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(y[:, :, -1], v.mean(2, np.float64), rtol=1e-4)
    yield Row(
        "Attention, 8,192 tokens by 8 heads, `python`, memory",
        "the limit",
        peak / 1e6,
        1000,
        1,
        "MB",
    )
