"""Models with the dialect's nodes and symbolic shapes, against PyTorch."""

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

from tests.interop import bert, experts
from tests.interop.export import export
from tests.interop.fused import Node
from tests.support.routes import ROUTES, assert_same, open_session

every_route = pytest.mark.parametrize("route", ROUTES)
HEADS = {"num_heads_i": 6, "num_key_value_heads_i": 2, "input_layout_s": "BSND"}


def frozen(module):
    return module.eval().requires_grad_(False)


class CachedLlama(torch.nn.Module):
    """New tokens, their places and the caches [layer and kind, B, T, N, D], to logits and caches."""

    norm = Node("NPURmsNorm", lambda x, _: x * 1, 2, epsilon_f=1e-2)
    rotate = Node("NPURotaryPositionEmbedding", lambda x, *_: x * 1, mode_i=0)
    write = Node("NPUScatterNdUpdate", lambda cache, *_: cache * 1)
    prompt = Node(
        "NPUPromptFlashAttention",
        lambda q, *_: q * 1,
        sparse_mode_i=3,
        scale_value_f=8**-0.5,
        **HEADS,
    )
    step = Node("NPUIncreFlashAttention", lambda q, *_: q * 1, scale_value_f=8**-0.5, **HEADS)

    def __init__(self, source, one_token):
        super().__init__()
        self.source, self.one_token = source, one_token

    def forward(self, ids, places, *caches):
        model, (batch, length), written = self.source.model, ids.shape, []
        angles = (places[..., None, None] * model.rotary_emb.inv_freq).repeat(1, 1, 1, 2)
        slots = torch.stack([torch.arange(batch)[:, None].expand_as(places), places], -1)
        x, filled = model.embed_tokens(ids), places[:, -1] + 1
        for layer, keys, values in zip(model.layers, caches[::2], caches[1::2], strict=True):
            own, h = layer.self_attn, self.norm(x, layer.input_layernorm.weight)
            q, k, v = (
                p(h).view(batch, length, -1, 8) for p in (own.q_proj, own.k_proj, own.v_proj)
            )
            q, k = (self.rotate(each, angles.cos(), angles.sin()) for each in (q, k))
            written += [self.write(keys, slots, k), self.write(values, slots, v)]
            if self.one_token:
                mixed = self.step(q, *written[-2:], None, None, filled)
            else:
                mixed = self.prompt(q, *written[-2:], None, None, None, filled)
            x = x + own.o_proj(mixed.flatten(2))
            x = x + layer.mlp(self.norm(x, layer.post_attention_layernorm.weight))
        return self.source.lm_head(self.norm(x, model.norm.weight)), *written


@pytest.fixture(scope="module")
def decoder():
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "num_attention_heads": 6, "num_key_value_heads": 2}
    config = LlamaConfig(
        vocab_size=50, intermediate_size=64, num_hidden_layers=2, rms_norm_eps=1e-2,
        initializer_range=0.2, **sizes,
    )  # fmt: skip
    source = frozen(LlamaForCausalLM(config))
    inputs = [*torch.zeros(2, 2, 1, dtype=torch.long), *torch.zeros(4, 2, 5, 2, 8)]
    axes = {f"x{i}": {0: "batch", 1: "capacity" if i > 1 else "length"} for i in range(6)}
    return source, [
        export(CachedLlama(source, one), inputs, opset=17, dynamic_axes=axes)
        for one in (False, True)
    ]


@every_route
def test_a_decoder_with_a_static_cache_over_several_steps(decoder, route):
    source, models = decoder
    prompt, step = (open_session(route, model) for model in models)
    ids = torch.randint(50, (3, 14), generator=torch.Generator().manual_seed(1))
    expected = source(ids).logits.numpy()
    caches = np.full((4, 3, 16, 2, 8), np.nan, np.float32)  # No slot is read before it is written.
    for start, end in ((0, 5), (5, 6), (6, 7), (7, 11), (11, 12), (12, 13), (13, 14)):
        given = [ids[:, start:end].numpy(), np.tile(np.arange(start, end), (3, 1)), *caches]
        session = step if end == start + 1 else prompt
        logits, *caches = session.run(None, {f"x{i}": x for i, x in enumerate(given)})
        assert_same([logits], [expected[:, start:end]], 1e-4)


@every_route
def test_a_mixture_of_experts(route):
    torch.manual_seed(0)
    block = frozen(experts.Experts(12, 20, 6, 2))
    model = experts.exported(block, fused=True)
    assert [node.domain for node in model.graph.node].count("npu") == 4
    session = open_session(route, model)
    for tokens in (1, 2, 70):  # With few, most experts get none.
        x = torch.randn(tokens, 12)
        assert_same(session.run(None, {"x0": x.numpy()}), [block(x).numpy()], 1e-5)


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 96}
    return frozen(
        BertModel(BertConfig(vocab_size=50, num_hidden_layers=2, initializer_range=0.1, **sizes))
    )


@every_route
@pytest.mark.parametrize(("narrow", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2)])
def test_bert_in_the_zoos_unpadded_form(encoder, narrow, tolerance, route):
    session = open_session(route, bert.exported(encoder, narrow))
    for padded, lengths in ((16, [16]), (48, [1, 48, 17, 32, 5])):
        ids, lengths = torch.randint(50, (len(lengths), padded)), torch.tensor(lengths)[:, None]
        mask = (torch.arange(padded) < lengths).long()
        kept = torch.arange(padded) < (lengths + 15) // 16 * 16
        expected = encoder(ids, mask).last_hidden_state * kept[..., None]
        found = session.run(None, {"x0": ids.numpy(), "x1": mask.numpy()})
        assert_same(found, [expected.numpy()], tolerance)
