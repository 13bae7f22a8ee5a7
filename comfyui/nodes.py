"""The nodes, as ComfyUI declares them. Only Generate calls the server: the others add to a chain that leads to it.

A workflow saves a node's widgets by position, so a new widget goes last. Each VALIDATE_INPUTS names the dropdowns that
come from the server, which makes ComfyUI leave them for the server to check.
"""

import logging
from typing import Any

import comfy.model_management
import comfy.utils
import torch
from latent_preview import MAX_PREVIEW_RESOLUTION

from .choices import Choices
from .client import Client, Json
from .jobs import run_jobs
from .pictures import decode, decode_batch
from .request import MAX_PICTURES, Control, make_requests, parse_options, size_of
from .settings import read_settings

Input = tuple[str | list[str], dict[str, Any]]
Inputs = dict[str, dict[str, Input]]

DEFAULT = "(default)"
NONE = "(none)"
UNION_TYPES = ["openpose", "depth", "softedge", "canny", "normal", "segment", "tile", "repaint"]
LORAS, CONTROLS, REFERENCES = "TANDEM_LORAS", "TANDEM_CONTROLS", "TANDEM_REFERENCES"
# The server's limits.
MAX_SEED = 2**63 - 1
MAX_STEPS = 1000
MAX_GUIDANCE = 100
MAX_SIDE = 4096
MAX_SCALE = 10

_choices = Choices()


def _listed(kind: str, first: str, tooltip: str) -> Input:
    return [first, *_choices.names(kind)], {"tooltip": tooltip}


def _integer(default: int, least: int, most: int, tooltip: str, **more: Any) -> Input:
    return "INT", {"default": default, "min": least, "max": most, "tooltip": tooltip, **more}


def _number(default: float, least: float, most: float, tooltip: str, step: float = 0.01) -> Input:
    return "FLOAT", {"default": default, "min": least, "max": most, "step": step, "round": 0.001, "tooltip": tooltip}


def _text(tooltip: str, multiline: bool = True) -> Input:
    return "STRING", {"default": "", "multiline": multiline, "tooltip": tooltip}


class _Progress:
    def __init__(self) -> None:
        self._bar = comfy.utils.ProgressBar(1)

    def check_interrupt(self) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()

    def show_progress(self, done: int, total: int, preview: bytes | None) -> None:
        self._bar.update_absolute(done, total, ("JPEG", decode(preview), MAX_PREVIEW_RESOLUTION) if preview else None)


class Generate:
    DESCRIPTION = "Draws on the Tandem server, from text or from a picture."
    CATEGORY = "Tandem"
    FUNCTION = "generate"
    RETURN_TYPES = ("IMAGE",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        side = _integer(0, 0, MAX_SIDE, "0 for both takes the model's size, in the shape of any picture given.", step=8)
        return {
            "required": {
                "model": _listed("checkpoints", DEFAULT, "One of the Tandem server's."),
                "prompt": _text("What to draw."),
                "negative": _text("What to keep out of the picture."),
                "seed": _integer(
                    0, 0, MAX_SEED, "The first picture's. The rest count up.", control_after_generate=True
                ),
                "steps": _integer(0, 0, MAX_STEPS, "0 takes the model's."),
                "guidance": _number(0, 0, MAX_GUIDANCE, "CFG. 0 takes the model's, and 1 turns it off.", step=0.1),
                "sampler": _listed("samplers", DEFAULT, "The default is the model's."),
                "schedule": _listed("schedules", DEFAULT, "The default is the model's."),
                "width": side,
                "height": side,
                "batch_size": _integer(1, 1, MAX_PICTURES, "How many to draw, for each picture that comes in."),
                "strength": _number(0.75, 0, 1, "Denoise: how much to change the image, or its masked part."),
                "options": _text('Other options of `tandem generate`, as in {"hires-scale": 1.5}.', multiline=False),
            },
            "optional": {
                "image": ("IMAGE", {"tooltip": "A picture to start from."}),
                "mask": ("MASK", {"tooltip": "The part of the image to repaint."}),
                "loras": (LORAS, {}),
                "controls": (CONTROLS, {}),
                "references": (REFERENCES, {}),
            },
        }

    @classmethod
    def VALIDATE_INPUTS(cls, model: str, sampler: str, schedule: str) -> bool:
        return True

    def generate(
        self,
        *,
        model: str,
        prompt: str,
        negative: str,
        seed: int,
        steps: int,
        guidance: float,
        sampler: str,
        schedule: str,
        width: int,
        height: int,
        batch_size: int,
        strength: float,
        options: str,
        image: torch.Tensor | None = None,
        mask: torch.Tensor | None = None,
        loras: tuple[Json, ...] = (),
        controls: tuple[Control, ...] = (),
        references: tuple[torch.Tensor, ...] = (),
    ) -> Json:
        names = {"model": model, "sampler": sampler, "schedule": schedule}
        values = {
            "negative": negative,
            "steps": steps,
            "guidance": guidance,
            "size": size_of(width, height),
            "lora": loras,
        }
        fields: Json = {"prompt": prompt, "seed": seed, "count": batch_size}
        fields |= {key: name for key, name in names.items() if name != DEFAULT}
        fields |= {key: value for key, value in values.items() if value}
        if image is not None:
            fields["strength"] = strength
        requests = make_requests(fields, parse_options(options), image, mask, controls, references)

        result = run_jobs(Client(read_settings()), requests, _Progress())
        for warning in result.warnings:
            logging.warning("Tandem: %s", warning)
        # web/warnings.js shows them.
        shown = {"ui": {"tandem_warnings": result.warnings}} if result.warnings else {}
        return {"result": (decode_batch(result.files),), **shown}


class Lora:
    DESCRIPTION = "Adds one of the Tandem server's LoRAs. Chain several to use them together."
    CATEGORY = "Tandem"
    FUNCTION = "add"
    RETURN_TYPES = (LORAS,)
    RETURN_NAMES = ("loras",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {
                "lora": _listed("loras", NONE, "One of the Tandem server's."),
                "scale": _number(1, -MAX_SCALE, MAX_SCALE, "How strongly it applies."),
            },
            "optional": {"loras": (LORAS, {})},
        }

    @classmethod
    def VALIDATE_INPUTS(cls, lora: str) -> bool:
        return True

    def add(self, *, lora: str, scale: float, loras: tuple[Json, ...] = ()) -> tuple[tuple[Json, ...]]:
        if lora == NONE:
            return (loras,)
        return ((*loras, {"name": lora, "scale": scale}),)


class ControlNet:
    DESCRIPTION = "Adds one of the Tandem server's ControlNets, and the picture that it follows. Chain up to four."
    CATEGORY = "Tandem"
    FUNCTION = "add"
    RETURN_TYPES = (CONTROLS,)
    RETURN_NAMES = ("controls",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {
                "image": ("IMAGE", {"tooltip": "Edges, depth or a pose, as a preprocessor gives them."}),
                "controlnet": _listed("controlnets", NONE, "One of the Tandem server's."),
                "scale": _number(1, -MAX_SCALE, MAX_SCALE, "How strongly it applies."),
                "start": _number(0, 0, 1, "The part of the steps at which it starts."),
                "end": _number(1, 0, 1, "The part of the steps at which it ends."),
                "union_type": ([NONE, *UNION_TYPES], {"tooltip": "What the image is, for ControlNet Union."}),
            },
            "optional": {"controls": (CONTROLS, {})},
        }

    @classmethod
    def VALIDATE_INPUTS(cls, controlnet: str) -> bool:
        return True

    def add(
        self,
        *,
        image: torch.Tensor,
        controlnet: str,
        scale: float,
        start: float,
        end: float,
        union_type: str,
        controls: tuple[Control, ...] = (),
    ) -> tuple[tuple[Control, ...]]:
        if controlnet == NONE:
            return (controls,)
        fields = {"name": controlnet, "scale": scale, "start": start, "end": end}
        if union_type != NONE:
            fields["type"] = union_type
        return ((*controls, Control(fields, image)),)


class Reference:
    DESCRIPTION = "Adds each picture of a batch for FLUX.2 klein to edit or draw from. Chain those of different sizes."
    CATEGORY = "Tandem"
    FUNCTION = "add"
    RETURN_TYPES = (REFERENCES,)
    RETURN_NAMES = ("references",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {"required": {"image": ("IMAGE", {})}, "optional": {"references": (REFERENCES, {})}}

    def add(self, *, image: torch.Tensor, references: tuple[torch.Tensor, ...] = ()) -> tuple[tuple[torch.Tensor, ...]]:
        return ((*references, *image),)
