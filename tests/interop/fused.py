"""Steps of a PyTorch module that export as one node of the dialect."""

import torch


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(_, node, *inputs):
        return node.function(*inputs)

    @staticmethod
    def symbolic(g, node, *inputs):
        absent = g.op("Constant", value_t=torch.tensor([])) if None in inputs else None
        given = [absent if x is None else x for x in inputs]
        results = g.op(f"npu::{node.name}", *given, outputs=node.outputs, **node.attributes)
        if node.gives_all:
            return results
        first = results[0] if node.outputs > 1 else results
        return first.setType(inputs[0].type()) if node.like_input else first


class Node:
    """`function` computes it in PyTorch, and gives the first output unless `gives_all`."""

    def __init__(
        self, name, function, outputs=1, *, gives_all=False, like_input=True, **attributes
    ):
        self.name, self.function, self.outputs = name, function, outputs
        self.gives_all, self.like_input, self.attributes = gives_all, like_input, attributes

    def __call__(self, *inputs):
        return _Fused.apply(self, *inputs)
