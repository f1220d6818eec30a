"""A raw YOLO head, as the three padded tensors that the detection operators read."""

from typing import ClassVar, Literal

from ortops.definition import Builder, Dim, Formula, TensorType, Value, ceil_div, operator, require
from ortops.definition.notes import opsets
from ortops.ops.checks import at_least, one_float_type, positive


def padded(length: Dim) -> Dim:
    return 16 * ceil_div(length, 16) + 16


@operator()
class YoloPreDetection(Formula):
    """The sigmoid of a head [N, A·(5 + C), H, W], as coordinates, objectness and classes.

    The coordinates have the rows x, y, h, w for each anchor in turn, and each last axis is padded with
    zeros. Only for `yolo_version` V2: `softmax` takes a softmax over the classes, `background` leaves
    the objectness as it is, and both take one softmax over the two.
    """

    source = "CANN's kernel, `yolo_pre_detection.py`"
    confidence = "likely"
    outputs = ("coord_data", "obj_prob", "classes_prob")
    cann_opsets = {"": opsets(8, 16)}
    adopts_declared_types = True
    versions: ClassVar[tuple[str, ...]] = ("V2", "V3", "V5")

    boxes: int = 3
    coords: Literal[4] = 4
    classes: int = 80
    yolo_version: str = "V5"
    softmax: bool = False
    background: bool = False
    softmaxtree: bool = False

    def infer(self, x: TensorType) -> list[TensorType]:
        positive(boxes=self.boxes, classes=self.classes)
        message = f"yolo_version is {self.yolo_version!r}, expected {' or '.join(self.versions)}"
        require(self.yolo_version.upper() in self.versions, message)
        batch, _, height, width = x.dims(4)
        x.require_shape([batch, self.boxes * (5 + self.classes), height, width])
        at_least(1, height * width, "the grid has {} cells")
        anchors = padded(self.boxes * height * width)
        shapes = [4 * self.boxes, padded(height * width)], [anchors], [self.classes, anchors]
        return [TensorType(one_float_type(x), [batch, *shape]) for shape in shapes]

    def _activated(self, g: Builder, sizes: Value, scores: Value) -> tuple[Value, Value]:
        """A head's results after their activations.

        The scores are the objectness and then the classes, along the last axis.
        """
        if self.yolo_version.upper() != "V2" or not (self.softmax or self.background):
            return g.Sigmoid(sizes), g.Sigmoid(scores)
        if self.softmax and self.background:
            return g.Sigmoid(sizes), g.Softmax(scores)
        present, classes = g.split(scores, 3, [1, self.classes])
        present = present if self.background else g.Sigmoid(present)
        classes = g.Softmax(classes) if self.softmax else g.Sigmoid(classes)
        return g.Sigmoid(sizes), g.Concat(present, classes, axis=3)

    def decompose(self, g: Builder, x: Value) -> list[Value]:
        cells = x.extent(2) * x.extent(3)
        fields = g.Reshape(x, [0, self.boxes, 5 + self.classes, cells])
        fields = g.Transpose(fields, perm=[0, 1, 3, 2])
        sizes, scores = self._activated(g, fields[..., 3:1:-1], fields[..., 4:])
        coords = g.Concat(g.Sigmoid(fields[..., :2]), sizes, axis=3)

        def rows(y: Value, count: int, length: Dim) -> Value:
            y = g.Reshape(g.Transpose(y, perm=[0, 3, 1, 2]), [0, count, length])
            zeros = g.Expand([0.0], [x.extent(0), count, padded(length) - length])
            return g.Concat(y, zeros, axis=2)

        scores = rows(scores, 1 + self.classes, self.boxes * cells)
        return [rows(coords, 4 * self.boxes, cells), scores[:, 0], scores[:, 1:]]


@operator()
class Yolo(YoloPreDetection):
    """YoloPreDetection for YOLOv2 and v3, in which w and h stay as they are.

    The parser ignores `softmax` and `background`, and so does this.
    """

    source = "CANN `ops-cv`, `yolo_onnx_plugin.cpp`; CANN's kernel"
    confidence = (
        "certain for chips before the Ascend 950, whose reference orders channels otherwise"
    )
    versions = ("V2", "V3")

    yolo_version: str = "V3"

    def _activated(self, g: Builder, sizes: Value, scores: Value) -> tuple[Value, Value]:
        return sizes, g.Sigmoid(scores)
