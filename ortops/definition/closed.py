"""The dialect's node types that have no public meaning."""

from typing import NamedTuple


class Closed(NamedTuple):
    what: str
    why: str


_NOT_PUBLIC = "no public tool writes it, and no public source says what it computes"
_NO_FILE = "its export function cannot run and no parser takes it"
_CAFFE2 = {
    "Int8Conv": "convolution",
    "Int8ConvRelu": "convolution with ReLU",
    "Int8Dequantize": "dequantiser",
    "Int8FC": "fully connected layer",
    "Int8GivenIntTensorFill": "constant of biases",
    "Int8GivenTensorFill": "constant of weights",
    "Int8Quantize": "quantiser",
    "Int8Transpose": "transposition",
}

CLOSED = {
    "Addcmul": Closed(
        "a parser's name for PyTorch's addcmul",
        "the parser has it under a key that no node matches",
    ),
    "AscendDequantS16": Closed("a dequantiser from int32 to int16", "its meaning is not public"),
    "AscendRequantS16": Closed("a requantiser from int16 to int8", _NOT_PUBLIC),
    "FillWindowCache": Closed("a cache of earlier frames for streaming models", _NOT_PUBLIC),
    **{name: Closed(f"a Caffe2-style int8 {what}", _NOT_PUBLIC) for name, what in _CAFFE2.items()},
    "LSTMP": Closed("an LSTM with a projection", _NOT_PUBLIC),
    "NPUFusedInferAttentionScoreOP": Closed("torch_npu's fused attention for inference", _NO_FILE),
    "NPUMmAllReduceBase": Closed(
        "a matrix product that is summed over several chips",
        "it needs the other chips, and its export function cannot run",
    ),
    "NPUQuantUpdateScatter": Closed("torch_npu's quantising update of a cache", _NO_FILE),
    "SwinAttentionFFN": Closed(
        "a fused layer after Swin's attention", "the parser drops an attribute that it needs"
    ),
    "SwinAttentionScore": Closed("Swin's fused window attention", _NOT_PUBLIC),
    "SwinTransformerLnQKV": Closed(
        "Swin's fused norm and projections", "the parser drops attributes that it needs"
    ),
}

_OTHERS = {
    "Custom": Closed(
        "MindSpore Lite's wrapper around a model that was compiled for a chip",
        "only a chip runs that code, so start from the model as it was before its conversion",
    )
}


def why_closed(op_type: str) -> str:
    """The error for such a node type. Empty for any other."""
    if not (found := CLOSED.get(op_type) or _OTHERS.get(op_type)):
        return ""
    return (
        f"{op_type} is {found.what}. ortops does not run it: {found.why}. If you know what it "
        "computes, define it as an operator of your own (docs/own-operator.md)"
    )
