"""Write tests/data/detailer: a stand-in for YuNet, a picture, and the faces that OpenCV finds in it with that network.

    python tools/references/face_detector.py

The stand-in has YuNet's inputs and outputs. It takes an orange disc for a face, and fires on several cells for each.
"""

import json

import cv2
import numpy as np
import onnx
from face_models import SIDE, STRIDES, Graph, Shapes, blob, positions
from folders import DATA
from PIL import Image, ImageDraw

OUTPUT = DATA / "detailer"
FILE = OUTPUT / "adetailer/face_detection_yunet_2023mar.onnx"
# The centre and the radius of each.
DISCS = ((150, 200, 46), (470, 120, 23), (604, 560, 30))
LEAST_SCORE, MOST_OVERLAP = 0.7, 0.3
# The least and the greatest radius that a cell answers to, in strides.
RADII = (2.0, 4.1)
KINDS = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}


def head(g: Graph, stride: int) -> dict[str, str]:
    # Its input is blue, green and red, from 0 to 255.
    area, centre, touches = blob(g, (-1 / 255, 0, 1 / 255), stride)
    offset = g("Div", g("Sub", centre, positions(stride, 0)), stride)
    distance = g("Sqrt", g("Conv", g("Mul", offset, offset), np.ones((1, 2, 1, 1))))
    radius = g("Div", g("Sqrt", g("Div", area, np.pi)), stride)
    slack = g("Min", g("Sub", radius, RADII[0]), g("Sub", RADII[1], radius))
    size = g("Log", g("Mul", g("Add", radius, g("Mul", distance, 0.2)), 2))
    return {
        "cls": g("Clip", g("Mul", slack, g("Mul", touches, 10)), 0, 1),
        "obj": g("Relu", g("Sub", 0.95, g("Mul", distance, 0.3))),
        "bbox": g("Concat", offset, size, g("Add", size, 0.1), axis=1),
        "kps": g("Concat", *[offset] * 5, axis=1),
    }


def detector() -> onnx.ModelProto:
    g = Graph()
    heads = {stride: head(g, stride) for stride in STRIDES}
    outputs: Shapes = {}
    for kind, width in KINDS.items():
        for stride in STRIDES:
            g("Reshape", g("Transpose", heads[stride][kind], perm=[0, 2, 3, 1]), g.constant([1, -1, width], np.int64))
            g.nodes[-1].output[0] = f"{kind}_{stride}"
            outputs[f"{kind}_{stride}"] = [1, (SIDE // stride) ** 2, width]
    return g.model([1, 3, SIDE, SIDE], outputs)


def main() -> None:
    FILE.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(detector(), FILE)
    picture = Image.new("RGB", (SIDE, SIDE), (90, 110, 140))
    for x, y, radius in DISCS:
        ImageDraw.Draw(picture).circle((x, y), radius, fill=(250, 150, 20))
    picture.save(OUTPUT / "crowd.png", optimize=True)
    finder = cv2.FaceDetectorYN.create(str(FILE), "", (SIDE, SIDE), LEAST_SCORE, MOST_OVERLAP)
    _, faces = finder.detect(np.ascontiguousarray(np.asarray(picture)[:, :, ::-1]))
    boxes = [[round(float(edge), 2) for edge in (x, y, x + width, y + height)] for x, y, width, height in faces[:, :4]]
    (OUTPUT / "crowd.json").write_text(json.dumps(sorted(boxes, key=lambda box: box[0] - box[2])) + "\n")


if __name__ == "__main__":
    main()
