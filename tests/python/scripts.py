"""Scripts as diffusers' users write them. Each runs unchanged on diffusers, for its references, and on Tandem.

A script gets a `World`, and returns its pictures.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

DATA = Path(__file__).parents[1] / "data"
CIRCLE, SQUARE = "a red circle on a blue background", "a yellow square on a purple background"
SCRIPTS = {}


@dataclass
class World:
    lib: Any
    generator: Any
    float32: Any
    model: Path
    adapters: Path

    def load(self, kind="", **options):
        pipeline = getattr(self.lib, f"StableDiffusionXL{kind}Pipeline")
        options |= {"variant": "fp16", "torch_dtype": self.float32, "add_watermarker": False}
        return pipeline.from_pretrained(self.model, **options).to("cpu")

    def seeded(self, seed=7):
        return self.generator("cpu").manual_seed(seed)

    def draw(self, pipe, prompt=CIRCLE, **arguments):
        usual = {"num_inference_steps": 4, "width": 192, "height": 160, "generator": self.seeded()}
        given = {name: value for name, value in (usual | arguments).items() if value is not ...}
        return pipe(prompt, **given).images

    def controlnet(self, name="controlnet"):
        return self.lib.ControlNetModel.from_pretrained(self.adapters / name)


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def picture(name, size=None):
    with Image.open(DATA / f"features/inputs/{name}.png") as image:
        return image.resize(size) if size else image.copy()


NO_SIZE = {"width": ..., "height": ...}


@script
def defaults(w):
    return w.load()(CIRCLE, generator=w.seeded()).images


@script
def negatives(w):
    pipe = w.load()
    return [w.draw(pipe, negative_prompt=negative)[0] for negative in (None, "", "a green square")]


@script
def clip_skip(w):
    pipe = w.load()
    return [w.draw(pipe, negative_prompt="a green square", clip_skip=skip)[0] for skip in (None, 1)]


@script
def brackets(w):
    return w.draw(w.load(), "a (red:1.5) [circle] BREAK très 中 <lora:none:1>", guidance_rescale=0.5)


@script
def batch(w):
    generators = [w.seeded(seed) for seed in (3, 11, 5, 8)]
    options = {"negative_prompt": ["green", "white"], "num_images_per_prompt": 2, "generator": generators}
    return w.draw(w.load(), [CIRCLE, SQUARE], **options)


@script
def schedulers(w):
    pipe, pictures = w.load(), []
    own = pipe.scheduler.config
    for kind, settings in [
        ("EulerDiscrete", {"timestep_spacing": "trailing"}),
        ("EulerDiscrete", {"timestep_spacing": "trailing", "use_karras_sigmas": True}),
        ("EulerDiscrete", {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True}),
        ("EulerAncestralDiscrete", {}),
        ("DPMSolverMultistep", {"use_karras_sigmas": True}),
        ("DPMSolverMultistep", {"algorithm_type": "sde-dpmsolver++", "solver_type": "heun"}),
        ("DDIM", {"clip_sample": False}),
        ("UniPCMultistep", {}),
        ("LCM", {}),
    ]:
        pipe.scheduler = getattr(w.lib, f"{kind}Scheduler").from_config(own, **settings)
        pictures += w.draw(pipe, width=128, height=128)
    return pictures


@script
def img2img(w):
    pipe = w.lib.AutoPipelineForImage2Image.from_pipe(w.load())
    return w.draw(pipe, image=picture("photo", (197, 171)), num_inference_steps=12, **NO_SIZE)


@script
def inpaint(w):
    pipe, inputs = w.load("Inpaint"), {"image": picture("photo"), "mask_image": picture("mask")}
    return w.draw(pipe, **inputs, **NO_SIZE) + w.draw(pipe, **inputs, width=160, height=192, strength=1.0)


@script
def controlnet(w):
    pipe = w.load("ControlNet", controlnet=w.controlnet())
    return w.draw(pipe, image=picture("sketch", (203, 150)), control_guidance_end=0.5, **NO_SIZE)


@script
def two_controlnets(w):
    pipe = w.load("ControlNet", controlnet=[w.controlnet(), w.controlnet("controlnet-small")])
    return w.draw(pipe, image=[picture("sketch"), picture("photo")], controlnet_conditioning_scale=[1.0, 0.7])


@script
def controlnet_edits(w):
    inputs = {"image": picture("photo", (192, 160)), "control_image": picture("sketch", (192, 160)), **NO_SIZE}
    changed = w.draw(w.load("ControlNetImg2Img", controlnet=w.controlnet()), **inputs)
    mask = picture("mask", (192, 160))
    return changed + w.draw(w.load("ControlNetInpaint", controlnet=w.controlnet()), **inputs, mask_image=mask)


@script
def other_vae(w):
    return w.draw(w.load(vae=w.lib.AutoencoderKL.from_pretrained(w.adapters / "vae")))


@script
def ip_adapter(w):
    pipe = w.load()
    pipe.load_ip_adapter(str(w.adapters), subfolder="ip", weight_name="plain.safetensors")
    pipe.set_ip_adapter_scale(0.8)
    return w.draw(pipe, ip_adapter_image=picture("photo"))


@script
def loras(w):
    pipe = w.load()
    pipe.load_lora_weights(str(DATA / "loras"), weight_name="peft.safetensors", adapter_name="one")
    pictures = w.draw(pipe)
    pipe.load_lora_weights(str(DATA / "loras/peft.safetensors"), adapter_name="two")
    # After the loads, since diffusers keeps a call's scale and applies it to the text encoders of a later LoRA.
    pictures += w.draw(pipe, cross_attention_kwargs={"scale": 0.5})
    pipe.set_adapters(["one", "two"], [0.6, -1.0])
    pictures += w.draw(pipe)
    pipe.set_adapters("one")
    pipe.fuse_lora(lora_scale=0.8)
    pipe.unload_lora_weights()
    return pictures + w.draw(pipe)
