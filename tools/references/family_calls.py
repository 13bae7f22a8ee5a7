"""Write tests/data/python/families: what diffusers does for tests/python/family_scripts.py, and its signatures.

    pip install peft==0.22.0
    python tools/references/family_calls.py

It needs the tokenizers that family_pictures.py does.
"""

import importlib
import inspect
import json
import sys
from typing import Any

import diffusers
import torch
from family_pictures import tokenizer
from folders import DATA, ROOT

OUTPUT = DATA / "python/families"


def tokenizers(model: str) -> dict[str, Any]:
    if model.startswith("flux"):
        return {"tokenizer": tokenizer("clip"), "tokenizer_2": tokenizer("t5")}
    return {"tokenizer": tokenizer("qwen3")}


def defaults_of(kind: str) -> dict[str, Any]:
    _, *parameters = inspect.signature(getattr(diffusers, kind).__call__).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters}


def write(name: str, entries: dict[str, Any]) -> None:
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (OUTPUT / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    sys.path.append(str(ROOT / "tests/python"))
    scripts = importlib.import_module("family_scripts")
    world = scripts.FamilyWorld(diffusers, torch.Generator, torch.float32, tokenizers)
    OUTPUT.mkdir(exist_ok=True)
    write("signatures.json", {kind: defaults_of(kind) for kind in scripts.CLASSES})
    write("timesteps.json", {model: world.timesteps(model) for model in (scripts.Z_IMAGE, scripts.DEV, scripts.KLEIN)})
    for name, script in scripts.SCRIPTS.items():
        for index, picture in enumerate(script(world)):
            picture.save(OUTPUT / f"{name}-{index}.png", optimize=True)


if __name__ == "__main__":
    main()
