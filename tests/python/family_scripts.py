"""Scripts for FLUX and Z-Image that run unchanged on diffusers, for their references, and on Tandem.

They hold what only Python has: diffusers' defaults, sizes and meanings of guidance. Each gets a `FamilyWorld`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts import DATA, picture

FAMILIES = DATA / "families"
Z_IMAGE, DEV, SCHNELL, KLEIN = "z-image-turbo", "flux-dev", "flux-schnell", "klein"
CLASSES = [
    "FluxPipeline", "FluxImg2ImgPipeline", "FluxInpaintPipeline", "Flux2KleinPipeline", "Flux2KleinInpaintPipeline",
    "ZImagePipeline", "ZImageImg2ImgPipeline", "ZImageInpaintPipeline",
]  # fmt: skip
PROMPT = "A lighthouse on a cliff, in a storm, with three boats that run for the harbour below it."
SMALL = {"width": 64, "height": 64}
QUICK = SMALL | {"num_inference_steps": 3}
SCRIPTS = {}


@dataclass
class FamilyWorld:
    lib: Any
    generator: Any
    float32: Any
    # The folders have none, as Tandem has its own.
    tokenizers: Callable[[str], dict[str, Any]] = lambda _: {}
    models: Path = FAMILIES

    def load(self, kind, model, **options):
        options |= self.tokenizers(model)
        return getattr(self.lib, kind).from_pretrained(self.models / model, dtype=self.float32, **options).to("cpu")

    def draw(self, pipe, **arguments):
        return pipe(prompt=PROMPT, generator=self.generator("cpu").manual_seed(7), **arguments).images

    def timesteps(self, model):
        """Of a model's own scheduler and of another, at a size whose shift is far from the config's own."""
        pipe, seen = self.load("DiffusionPipeline", model), []

        def note(_pipe, _step, timestep, values):
            seen.append(float(timestep))
            return values

        arguments = {"width": 160, "height": 96, "num_inference_steps": 4, "max_sequence_length": 16}
        self.draw(pipe, callback_on_step_end=note, **arguments)
        changes = {"shift": 5.0, "base_shift": 0.9}
        pipe.scheduler = self.lib.FlowMatchEulerDiscreteScheduler.from_config(pipe.scheduler.config, **changes)
        self.draw(pipe, callback_on_step_end=note, **arguments)
        return seen


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def photo(size=(75, 70)):
    return picture("photo", size)


@script
def flux_defaults(w):
    """Neither half of true CFG does anything alone, and schnell too has 512 tokens."""
    dev = w.draw(w.load("FluxPipeline", DEV), negative_prompt="dark", width=72, height=79)
    return dev + w.draw(w.load("AutoPipelineForText2Image", SCHNELL), true_cfg_scale=3.0, **QUICK)


@script
def flux_true_cfg(w):
    pipe = w.load("FluxPipeline", DEV)
    arguments = {"negative_prompt": "", "true_cfg_scale": 3.0, "guidance_scale": 2.0, "max_sequence_length": 12}
    return w.draw(pipe, **arguments, **QUICK)


@script
def flux_edits(w):
    pipe = w.load("AutoPipelineForImage2Image", DEV)
    arguments = {"image": photo(), "max_sequence_length": 40, **SMALL}
    inpaint = w.lib.AutoPipelineForInpainting.from_pipe(pipe)
    return w.draw(pipe, **arguments) + w.draw(inpaint, mask_image=picture("mask"), **arguments)


@script
def flux_loras(w):
    pipe, arguments = w.load("FluxPipeline", DEV), QUICK | {"max_sequence_length": 40}
    pipe.load_lora_weights(str(DATA / "family_loras" / DEV), weight_name="peft.safetensors", adapter_name="one")
    pictures = w.draw(pipe, joint_attention_kwargs={"scale": 0.5}, **arguments)
    pipe.set_adapters("one", {"transformer": -0.7, "text_encoder": 0.3})
    return pictures + w.draw(pipe, **arguments)


@script
def z_image_defaults(w):
    return w.draw(w.load("DiffusionPipeline", Z_IMAGE), **SMALL)


@script
def z_image_weak_guidance(w):
    pipe = w.load("ZImagePipeline", Z_IMAGE)
    pipe.scheduler = w.lib.FlowMatchEulerDiscreteScheduler.from_config(pipe.scheduler.config, shift=6.0)
    return w.draw(pipe, guidance_scale=0.5, negative_prompt="dark", max_sequence_length=12, **QUICK)


@script
def z_image_edits(w):
    arguments = {"image": photo(), "num_inference_steps": 5}
    changed = w.draw(w.load("AutoPipelineForImage2Image", Z_IMAGE), **arguments)
    return changed + w.draw(w.load("AutoPipelineForInpainting", Z_IMAGE), mask_image=picture("mask"), **arguments)


@script
def z_image_lora(w):
    pipe = w.load("ZImagePipeline", Z_IMAGE)
    pipe.load_lora_weights(str(DATA / "family_loras" / Z_IMAGE / "peft.safetensors"))
    pipe.fuse_lora(lora_scale=0.8)
    pipe.unload_lora_weights()
    return w.draw(pipe, guidance_scale=0.0, joint_attention_kwargs={"scale": 0.1}, **QUICK)


@script
def klein_defaults(w):
    """Distilled, it ignores the default guidance. The first reference gives the size."""
    pipe = w.load("AutoPipelineForImage2Image", KLEIN)
    return w.draw(pipe, image=[photo(), picture("sketch", (64, 90))], max_sequence_length=40)


@script
def klein_base(w):
    pipe = w.load("Flux2KleinPipeline", KLEIN, is_distilled=False)
    pipe.load_lora_weights(str(DATA / "family_loras" / KLEIN / "peft.safetensors"))
    return w.draw(pipe, attention_kwargs={"scale": 0.5}, max_sequence_length=12, **QUICK | {"width": 79})


@script
def klein_inpaint(w):
    pipe = w.load("Flux2KleinInpaintPipeline", KLEIN, is_distilled=False)
    inputs = {"image": photo(), "mask_image": picture("mask"), "image_reference": picture("sketch", (64, 90))}
    return w.draw(pipe, width=128, height=128, num_inference_steps=4, max_sequence_length=40, **inputs)
