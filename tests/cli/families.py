"""The small random models of Z-Image, FLUX.1 and FLUX.2 klein, and the pictures that diffusers draws with them."""

import json

from checkpoints import DATA
from pictures import Case, read_picture

FOLDER = DATA / "families"
# The GPU computes them in bf16, where diffusers' own pictures are about as far from fp32's.
LEAST_DB = {"cpu": 60, "cuda": 35}


class FamilyCase(Case):
    def reference(self):
        return read_picture(FOLDER / "pictures" / f"{self.name}.png")


def read_case(name, model, prompt, options):
    paths = {key: DATA / options[key] for key in ("image", "mask") if key in options}
    if "reference" in options:
        paths["reference"] = [DATA / path for path in options["reference"]]
    return FamilyCase(name, str(FOLDER / model), prompt, options | paths)


CASES = {case["name"]: read_case(**case) for case in json.loads((FOLDER / "pictures/cases.json").read_bytes())}
# One of each family, with few steps and an odd number of rows of tokens.
QUICK = [CASES[name] for name in ("z-image-odd", "flux-dev-odd", "klein-odd")]
