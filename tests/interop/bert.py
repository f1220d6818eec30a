"""A BERT of `transformers`, exported plainly or in the unpadded form of Huawei's model zoo."""

import torch
from onnx import helper

from tests.interop.export import export
from tests.interop.fused import Node

# Tracing needs only the shapes of the results, so these functions give no more.
_LENGTHS = Node("GenSeqLen", lambda mask: (mask.sum(1).int(), mask.sum(1).int()), 2, gives_all=True)
_UNPAD = Node("UnpadInput", lambda x, *_: x.flatten(0, 1) * 1, like_input=False)
_PAD = Node("PadInput", lambda x, *_: x.view(2, 16, -1) * 1, like_input=False)
_ATTEND = Node("FlashAttention", lambda q, *_: q * 1, like_input=False)


class Bert(torch.nn.Module):
    """Token ids and a mask to the last hidden state. The zoo casts its nodes' inputs to `narrow`."""

    def __init__(self, source, narrow=None):
        super().__init__()
        self.source, self.narrow = source, narrow

    def forward(self, ids, mask):
        own = self.source.embeddings
        x = own.word_embeddings(ids) + own.token_type_embeddings.weight[0]
        x = own.LayerNorm(x + own.position_embeddings(torch.arange(ids.shape[1])))
        batch, length, width = x.shape
        if self.narrow is None:
            bias = (1 - mask[:, None, None].float()) * -1e4

            def attend(*qkv):
                q, k, v = (t.view(batch, length, width // 64, 64).transpose(1, 2) for t in qkv)
                mixed = (q @ k.transpose(2, 3) / 8 + bias).softmax(-1) @ v
                return mixed.transpose(1, 2).reshape(batch, length, width)

            return self._layers(x, attend)
        aligned, lengths = _LENGTHS(mask.int())
        rest = lengths, batch, torch.zeros(16, 16).half()
        x = _UNPAD(x.to(self.narrow), aligned, aligned.long().sum(-1, keepdim=True).int()).float()
        x = self._layers(x, lambda *qkv: _ATTEND(*(t.to(self.narrow) for t in qkv), *rest).float())
        return _PAD(x.to(self.narrow), aligned, batch, length, width).float()

    def _layers(self, x, attend):
        for layer in self.source.encoder.layer:
            own = layer.attention.self
            x = layer.attention.output(attend(own.query(x), own.key(x), own.value(x)), x)
            x = layer.output(layer.intermediate(x), x)
        return x


def exported(source, narrow=None, opset=11):
    ones, axes = torch.ones(2, 16, dtype=torch.long), {0: "batch", 1: "length"}
    model = export(
        Bert(source, narrow), [ones, ones * 1], opset=opset, dynamic_axes={"x0": axes, "x1": axes}
    )
    for node in model.graph.node if narrow else ():  # As the zoo's script writes them.
        node.domain = ""
        for each in node.attribute:
            if node.op_type == "Gemm" and each.name in ("alpha", "beta"):
                each.CopyFrom(helper.make_attribute(each.name, 1))
    del model.opset_import[1:]
    return model
