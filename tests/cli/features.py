"""Diffusers' pictures in tests/data/features, and the adapters that they were drawn with. It runs nothing."""

import json
import shutil
from dataclasses import dataclass, field

from checkpoints import DATA, MINIATURE, UNET, VAE, read_tensors, write_tensors
from pictures import Case, assert_near, decibels, read_picture

INPUTS = DATA / "features/inputs"
FACES = DATA / "faces"
LISTED = json.loads((DATA / "features/cases.json").read_bytes())
LEAST_DB = {"cpu": 70, "cuda": 40}
# The Python test of this case resizes its image with the pinned Pillow, whose Lanczos differs from the reference's.
LEAST_DB_BY_NAME = {"union": LEAST_DB | {"cpu": 56}}
MOST_DB_WITHOUT = 35

TRUNK = ("conv_in.", "time_embedding.", "add_embedding.", "down_blocks.", "mid_block.")
# For each folder that holds only changes: the miniature's file that has the rest, and which of its tensors to take.
CHANGED = {
    "controlnet": (UNET, TRUNK),
    "union": (UNET, TRUNK),
    "instantid/ControlNetModel": (UNET, TRUNK),
    "inpainting/unet": (UNET, ""),
    "vae": (VAE, ""),
}
BORROWED = {
    "inpainting": ["model_index.json", "scheduler", "text_encoder", "text_encoder_2", "vae"],
    "refiner": ["scheduler", "text_encoder_2", "vae"],
}


@dataclass
class Feature(Case):
    # The requests that lack only what this one tests.
    unlike: list = field(default_factory=list)

    def reference(self, name=None):
        return read_picture(DATA / "features" / f"{name or self.name}-{self.options['seed']}.png")

    def assert_drawn(self, picture, processor):
        expected = self.reference()
        for name in self.unlike:
            without = self.reference(name)
            assert without.shape != expected.shape or decibels(without, expected) < MOST_DB_WITHOUT, name
        least_db = LEAST_DB_BY_NAME.get(self.name, LEAST_DB)[processor.kind]
        assert_near(picture, expected, least_db, f"{self.name} on {processor.kind}, from diffusers")


def assemble_adapters(folder):
    shutil.copytree(DATA / "adapters", folder, copy_function=shutil.copyfile)
    for name, (base, prefixes) in CHANGED.items():
        changes = folder / name / "changes.safetensors"
        kept = {key: tensor for key, tensor in read_tensors(MINIATURE / base).items() if key.startswith(prefixes)}
        write_tensors(folder / name / "diffusion_pytorch_model.safetensors", kept | read_tensors(changes))
        changes.unlink()
    for name, parts in BORROWED.items():
        for part in parts:
            (folder / name / part).symlink_to(MINIATURE / part)
    (folder / "instantid/antelopev2").symlink_to(FACES / "antelopev2")
    return folder


def read_features(adapters):
    roots = {"adapters/": adapters.parent, "features/": DATA, "faces/": DATA}

    def located(value):
        if isinstance(value, list):
            return [located(each) for each in value]
        return next((str(root / value) for prefix, root in roots.items() if str(value).startswith(prefix)), value)

    def feature(case):
        options = {name: located(value) for name, value in case["options"].items()}
        return Feature(**case | {"model": located(case["model"]), "options": options})

    return {name: feature(case) for name, case in LISTED.items()}
