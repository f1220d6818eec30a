"""A Llama model of `transformers`, exported plainly or with torch_npu's fused operators."""

import torch

from tests.interop.export import export
from tests.interop.fused import Node


class Llama(torch.nn.Module):
    """Token ids to logits, with the weights of a `LlamaForCausalLM`."""

    def __init__(self, source, fused):
        super().__init__()
        self.source, self.config, self.fused = source, source.config, fused
        heads, groups, epsilon = (
            self.config.num_attention_heads,
            self.config.num_key_value_heads,
            self.config.rms_norm_eps,
        )
        self.depth = self.config.hidden_size // heads

        def attend(q, k, v):
            k, v = (x.repeat_interleave(heads // groups, 1) for x in (k, v))
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

        def rotate(x, cos, sin):
            return (
                x * cos
                + torch.cat([-x[..., self.depth // 2 :], x[..., : self.depth // 2]], -1) * sin
            )

        self.norm = Node(
            "NPURmsNorm",
            lambda x, w: x * (x.pow(2).mean(-1, keepdim=True) + epsilon).rsqrt() * w,
            2,
            epsilon_f=epsilon,
        )
        self.rotate = Node("NPURotaryMul", rotate, rotary_mode_s="half")
        self.attend = Node(
            "NPUPromptFlashAttention",
            attend,
            num_heads_i=heads,
            num_key_value_heads_i=groups,
            input_layout_s="BNSD",
            scale_value_f=self.depth**-0.5,
            sparse_mode_i=2,
        )

    def call(self, node, *inputs):
        return node(*inputs) if self.fused else node.function(*inputs)

    def forward(self, ids):
        model, (batch, length) = self.source.model, ids.shape
        angles = (torch.arange(length)[:, None] * model.rotary_emb.inv_freq).repeat(1, 2)[
            None, None
        ]
        x, cos, sin = model.embed_tokens(ids), angles.cos(), angles.sin()
        for layer in model.layers:
            own, h = layer.self_attn, self.call(self.norm, x, layer.input_layernorm.weight)
            q, k, v = (
                p(h).view(batch, length, -1, self.depth).transpose(1, 2)
                for p in (own.q_proj, own.k_proj, own.v_proj)
            )
            mixed = self.call(
                self.attend,
                self.call(self.rotate, q, cos, sin),
                self.call(self.rotate, k, cos, sin),
                v,
            )
            x = x + own.o_proj(mixed.transpose(1, 2).reshape(batch, length, -1))
            x = x + layer.mlp(self.call(self.norm, x, layer.post_attention_layernorm.weight))
        return self.source.lm_head(self.call(self.norm, x, model.norm.weight))


def exported(source, fused, opset=17):
    axes = {"x0": {0: "batch", 1: "length"}}
    return export(
        Llama(source, fused), [torch.ones(2, 3, dtype=torch.long)], opset=opset, dynamic_axes=axes
    )


def greedy(logits_of, ids, steps):
    for _ in range(steps):
        ids = torch.cat([ids, torch.as_tensor(logits_of(ids))[:, -1:].argmax(-1)], 1)
    return ids
