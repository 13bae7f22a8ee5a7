"""The photos, the mask and the ready faces in tests/data/features/inputs. features.py writes them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

FACES = {
    "face": {"keypoints": [[63.3, 57.6], [126.2, 54.9], [96.7, 88.4], [71.1, 121.8], [123, 118.2]], "size": [192, 160]},
    "pose": {
        "keypoints": [[81.4, 70.6], [210.8, 113.2], [114.6, 157.4], [55.2, 217.8], [159, 255]],
        "size": [384, 320],
    },
}


def gradient(size: tuple[int, int], left: tuple[int, int, int], right: tuple[int, int, int]) -> Image.Image:
    row = np.linspace(left, right, size[0]).astype(np.uint8)
    return Image.fromarray(np.tile(row, (size[1], 1, 1)))


def write_inputs(folder: Path) -> None:
    """Each has its own size and shape, so each is cropped and scaled differently."""
    folder.mkdir(parents=True, exist_ok=True)

    photo = gradient((146, 114), (30, 150, 60), (200, 190, 40))
    pen = ImageDraw.Draw(photo)
    pen.rectangle((24, 14, 66, 52), "white")
    pen.polygon([(98, 40), (126, 100), (62, 100)], (130, 40, 170))
    photo.save(folder / "photo.png", optimize=True)

    # The faint shapes' edges lie between the thresholds that the cases give Canny.
    sketch = gradient((160, 200), (20, 30, 70), (60, 40, 40))
    pen = ImageDraw.Draw(sketch)
    pen.ellipse((14, 34, 92, 112), (240, 220, 180))
    pen.rectangle((84, 122, 146, 168), (66, 60, 72))
    pen.ellipse((104, 40, 150, 104), (72, 56, 66))
    pen.line([(10, 170), (70, 124)], (40, 200, 220), 5)
    sketch.save(folder / "sketch.png", optimize=True)

    mask = Image.new("L", (219, 171))
    ImageDraw.Draw(mask).ellipse((70, 22, 186, 150), 255)
    mask.filter(ImageFilter.GaussianBlur(4)).save(folder / "mask.png", optimize=True)

    random = np.random.default_rng(0)
    for name, face in FACES.items():
        embedding = random.standard_normal(512).round(3).tolist()
        (folder / f"{name}.json").write_text(json.dumps({"embedding": embedding} | face) + "\n")
