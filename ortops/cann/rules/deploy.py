"""Rules on the quantised layers of a deploy model."""

from collections.abc import Iterator

from ortops.cann.chains import LAYERS, wrapping_bias
from ortops.cann.rule import Hit, model_rule
from ortops.cann.scene import Scene


@model_rule("bias-wraps", "note", "", "the range of int32, in which the chip accumulates")
def _biases(scene: Scene) -> Iterator[Hit]:
    """The bias of an int8 layer is so large that adding the products can wrap around. Quantisers write
    such a bias, even -2^31, for a channel whose weights are almost 0.
    """
    for node in scene.standard(*LAYERS):
        for note in wrapping_bias(scene.inference, node):
            yield Hit(note.cause, note.advice, node)
