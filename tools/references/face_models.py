"""Tiny stand-ins for antelopev2's two ONNX files, with their signatures. `faces.py` writes them.

The detector takes an orange disc for a face, and reads its tilt from two blue eyes. Like the real one, it fires on
several anchors for each face, and misses one that fills the image.
"""

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

SIDE = 640
CELL = 8
STRIDES = (8, 16, 32)
# For each of the two anchors, the least and the greatest radius that it answers to, in strides.
RADII = ((1.6, 4.0), (3.6, 6.0))
# Each keypoint, in steps from the centre up to the eyes and in equal steps to the right.
LAYOUT = ((1, -1.2), (1, 1.2), (-0.2, 0.1), (-1.5, -0.9), (-1.5, 0.9))

Shapes = dict[str, list[int | str]]


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: ArrayLike, dtype: type = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, op: str, *inputs: ArrayLike, **attributes: object) -> str:
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self, shape: list[int | str], outputs: Shapes) -> onnx.ModelProto:
        def declare(shapes: Shapes) -> list[onnx.ValueInfoProto]:
            return [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name, dims in shapes.items()]

        graph = helper.make_graph(self.nodes, "tiny", declare({"input.1": shape}), declare(outputs), self.constants)
        return helper.make_model(graph, ir_version=6, opset_imports=[helper.make_opsetid("", 11)])


def positions(step: int, first: float) -> ArrayLike:
    """The x and y of each cell of a grid, as two channels."""
    return np.mgrid[: SIDE // step, : SIDE // step][None, ::-1] * step + first


def blob(g: Graph, colour: tuple[float, float, float], stride: int) -> tuple[str, str, str]:
    """The area and the centre of that colour within 8 strides of each anchor, and whether it touches the anchor."""
    likeness = g("Conv", "input.1", np.reshape(colour, (1, 3, 1, 1)) * 4, [-2])
    cells = g("AveragePool", g("Clip", likeness, 0, 1), kernel_shape=[CELL] * 2, strides=[CELL] * 2)
    step = stride // CELL
    pads = [8 * step] * 2 + [7 * step] * 2
    window = {"kernel_shape": [16 * step] * 2, "strides": [step] * 2, "pads": pads, "count_include_pad": 1}
    line = np.arange(SIDE // CELL) * CELL + CELL / 2
    moments = g("Concat", g("Mul", cells, line[None, :]), g("Mul", cells, line[:, None]), axis=1)
    share = g("Add", g("AveragePool", cells, **window), 1e-7)
    touches = g("MaxPool", cells, kernel_shape=[step] * 2, strides=[step] * 2)
    return g("Mul", share, (16 * stride) ** 2), g("Div", g("AveragePool", moments, **window), share), touches


def head(g: Graph, stride: int) -> list[str]:
    """Scores, boxes and keypoints, the last two in strides from the anchor."""
    area, centre, touches = blob(g, (1, 0, -1), stride)
    up = g("Div", g("Sub", blob(g, (-1, 0, 1), stride)[1], centre), stride)
    right = g("Conv", up, np.reshape([[0, -1], [1, 0]], (2, 2, 1, 1)))
    offset = g("Div", g("Sub", centre, g("Cast", g.constant(positions(stride, 0), np.int16), to=1)), stride)
    distance = g("ReduceL2", offset, axes=[1])
    radius = g("Div", g("Sqrt", g("Div", area, np.pi)), stride)
    # A worse anchor gives a larger box and other points, so that the choice among anchors matters.
    reach = g("Add", radius, g("Mul", distance, 0.2))
    box = g("Concat", g("Sub", reach, offset), g("Add", reach, offset), axis=1)
    scores, keypoints = [], []
    for anchor, (least, most) in enumerate(RADII):
        slack = g("Min", g("Sub", radius, least), g("Sub", most, radius))
        fits = g("Clip", g("Mul", slack, g("Mul", touches, 10)), 0, 1)
        scores.append(g("Mul", fits, g("Relu", g("Sub", 0.9 - 0.03 * anchor, g("Mul", distance, 0.3)))))
        middle = g("Mul", offset, 0.9 - 0.2 * anchor)
        keypoints += [g("Sum", middle, g("Mul", up, above), g("Mul", right, beside)) for above, beside in LAYOUT]
    return [
        g("Reshape", g("Transpose", g("Concat", *parts, axis=1), perm=[0, 2, 3, 1]), g.constant([-1, width], np.int64))
        for parts, width in ((scores, 1), ([box, box], 4), (keypoints, 10))
    ]


def detector() -> onnx.ModelProto:
    g = Graph()
    heads = {stride: head(g, stride) for stride in STRIDES}
    outputs: Shapes = {
        heads[stride][kind]: [2 * (SIDE // stride) ** 2, width]
        for kind, width in enumerate((1, 4, 10))
        for stride in STRIDES
    }
    return g.model([1, 3, "?", "?"], outputs)


def recogniser() -> onnx.ModelProto:
    g = Graph()
    weight = np.random.default_rng(0).normal(0, 0.08, (8, 3, 14, 14))
    embedding = g("Flatten", g("Conv", "input.1", weight, strides=[14, 14]))
    return g.model(["None", 3, 112, 112], {embedding: [1, 512]})
