"""A mixture-of-experts block, as `transformers` routes it and with torch_npu's operators."""

import torch

from tests.interop.export import export
from tests.interop.fused import Node


class Experts(torch.nn.Module):
    def __init__(self, width, inner, count, k):
        super().__init__()
        self.gate, self.k, self.fused = torch.nn.Linear(width, count, bias=False), k, False
        self.experts = torch.nn.ModuleList(
            torch.nn.Sequential(
                torch.nn.Linear(width, inner), torch.nn.SiLU(), torch.nn.Linear(inner, width)
            )
            for _ in range(count)
        )

    def forward(self, x):
        if self.fused:
            return self._routed(x)
        shares, chosen = self.gate(x).softmax(-1).topk(self.k)
        y = x
        for number, expert in enumerate(self.experts):
            tokens, places = torch.where(chosen == number)
            terms = expert(x[tokens]) * shares[tokens, places, None]
            y = y.scatter_add(0, tokens[:, None].expand_as(terms), terms)
        return y

    def _routed(self, x):
        """Tracing needs only the shapes of the nodes' results, so these functions give no more."""
        k, count, many = self.k, len(self.experts), {"outputs": 3, "gives_all": True}
        gate = Node(
            "NPUMoeGatingTopKSoftmax",
            lambda s: (s[:, :k] * 1, s[:, :k].int(), s[:, :k].int()),
            k_i=k,
            **many,
        )
        spread = Node(
            "NPUMoeInitRouting",
            lambda x, rows, ids: (x.repeat(k, 1), rows.flatten() * 1, ids.flatten() * 1),
            active_num_i=2**30,
            **many,
        )
        counted = Node(
            "NPUMoeComputeExpertTokens",
            lambda ids: torch.arange(1, count + 1).int(),
            like_input=False,
            num_experts_i=count,
        )
        combine = Node("NPUMoeFinalizeRoutingV2", lambda _, __, x, *rest: x * 1, like_input=False)
        shares, chosen, rows = gate(self.gate(x))
        copies, places, ids = spread(x, rows, chosen)
        ends = [0, *counted(ids).long()]
        results = [expert(copies[ends[i] : ends[i + 1]]) for i, expert in enumerate(self.experts)]
        return combine(torch.cat(results), places, x, None, None, shares, chosen)


def exported(block, fused):
    block.fused = fused
    x = torch.randn(4 * len(block.experts), block.gate.in_features)
    model = export(block, [x], opset=17, dynamic_axes={"x0": {0: "tokens"}})
    block.fused = False
    return model
