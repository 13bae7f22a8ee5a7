"""Write tests/data/faces: tiny face models, drawn photos, and what insightface finds in them.

pip install insightface==2.1 onnx onnxruntime opencv-python-headless==5.1.0.95 scikit-image
python tools/references/faces.py
"""

import json
import math
from typing import Any

import cv2
import face_models
import numpy as np
import onnx
from folders import DATA
from insightface.app import FaceAnalysis
from insightface.app.common import Face
from PIL import Image, ImageDraw

FACES = DATA / "faces"
# The size of each photo, then each face's x, y, radius and tilt in degrees.
PHOTOS: dict[str, tuple[tuple[int, int], list[tuple[int, int, int, int]]]] = {
    "portrait": ((192, 256), [(101, 117, 58, 8)]),
    "pose": ((256, 256), [(153, 101, 36, -24)]),
    "group": ((1001, 563), [(120, 128, 45, 0), (851, 402, 61, 31), (480, 150, 38, -10)]),
    "tight": ((120, 128), [(60, 66, 59, -5)]),
    "nobody": ((160, 120), []),
}


def photo(size: tuple[int, int], faces: list[tuple[int, int, int, int]]) -> Image.Image:
    y, x = np.mgrid[: size[1], : size[0]]
    grey = 70 + (x // 23 + y // 17) % 4 * 25
    image = Image.fromarray(np.dstack([grey, grey + 40, grey]).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for left, top, radius, tilt in faces:
        spots = [(0, 1, (235, 160, 70)), (0.45j, 0.2, (220, 30, 50))]
        spots += [(side - 0.3j, 0.14, (30, 80, 220)) for side in (-0.36, 0.36)]
        for place, share, colour in spots:
            centre = complex(left, top) + place * radius * np.exp(1j * math.radians(tilt))
            draw.circle((centre.real, centre.imag), share * radius, colour)
    return image


def largest(app: FaceAnalysis, bgr: Any) -> Any:
    return max(app.get(bgr), key=lambda face: np.prod(face.bbox[2:] - face.bbox[:2]), default=None)


def with_border(app: FaceAnalysis, bgr: Any) -> Any:
    """The second look: the photo at half size, in the middle of the detector's image."""
    height, width = bgr.shape[:2]
    scale = 320 / max(height, width)
    small = cv2.resize(bgr, (int(width * scale), int(height * scale)))
    found = largest(app, np.pad(small, [(160, 480 - small.shape[0]), (160, 480 - small.shape[1]), (0, 0)]))
    if found is None:
        return None
    face = Face(kps=(found.kps - 160) / scale)
    app.models["recognition"].get(bgr, face)
    return face


def rounded(values: Any) -> Any:
    return np.round(values.astype(float), 5).tolist()


def main() -> None:
    models = FACES / "antelopev2"
    models.mkdir(parents=True, exist_ok=True)
    onnx.save(face_models.detector(), models / "scrfd_10g_bnkps.onnx")
    onnx.save(face_models.recogniser(), models / "glintr100.onnx")
    app = FaceAnalysis(str(models), providers=["CPUExecutionProvider"])
    app.prepare(ctx_id=0, det_size=(640, 640))
    for name, (size, faces) in PHOTOS.items():
        image = photo(size, faces)
        image.save(FACES / f"{name}.png", optimize=True)
        bgr = cv2.cvtColor(np.array(image), cv2.COLOR_RGB2BGR)
        assert len(app.get(bgr)) == (0 if name == "tight" else len(faces)), name
        face = largest(app, bgr) or with_border(app, bgr)
        assert (face is not None) == bool(faces), name
        if face is not None:
            ready = {"keypoints": rounded(face.kps), "size": size, "embedding": rounded(face.embedding)}
            (FACES / f"{name}.json").write_text(json.dumps(ready) + "\n")


if __name__ == "__main__":
    main()
