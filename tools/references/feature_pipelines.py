"""Draws one of feature_cases.py's requests with diffusers' pipelines, or with InstantID's own."""

import copy
import functools
import importlib
from pathlib import Path
from typing import Any

import cv2
import diffusers
import numpy as np
import torch
from adapters import CHANGES, MINIATURE, RESAMPLER, load_changed, read_json
from clip_tokenizers import PADDING
from feature_prompts import prompt_arguments
from folders import DATA, NETWORKS, load_network
from pictures import Case
from PIL import Image, ImageOps
from safetensors.torch import load_file
from transformers import CLIPImageProcessorPil, CLIPTokenizer, CLIPVisionModelWithProjection

type Options = dict[str, Any]
type Size = tuple[int, int]

SAMPLERS = {
    "euler": diffusers.EulerDiscreteScheduler,
    "euler-a": diffusers.EulerAncestralDiscreteScheduler,
    "dpm++2m": diffusers.DPMSolverMultistepScheduler,
}
CONTROL_TYPES = ["openpose", "depth", "softedge", "canny", "normal", "segment", "tile", "repaint"]


@functools.cache
def stored(folder: Path) -> torch.nn.Module:
    if (folder / CHANGES).exists():
        return load_changed(folder)
    if folder.name in NETWORKS:
        return load_network(folder.parent, folder.name)
    kind = CLIPVisionModelWithProjection if folder.name == "image_encoder" else diffusers.ControlNetModel
    return kind.from_pretrained(folder, dtype=torch.float32).eval()


@functools.cache
def stored_tokenizer(folder: Path) -> CLIPTokenizer:
    return CLIPTokenizer.from_pretrained(folder)


def network(folder: Path) -> torch.nn.Module:
    """A copy, since adapters and rounding alter it."""
    return copy.deepcopy(stored(folder))


def round_like_a_gpu(pipeline: Any) -> None:
    """Round each layer's output to fp16, and the VAE's weights and outputs to bf16, all but its last layer's."""
    for name, component in pipeline.components.items():
        for path, layer in component.named_modules() if isinstance(component, torch.nn.Module) else ():
            if next(layer.children(), None) is None:
                dtype = torch.bfloat16 if name == "vae" and path != "decoder.conv_out" else torch.float16
                layer.to(dtype).float()
                layer.register_forward_hook(lambda _layer, _inputs, output, dtype=dtype: output.to(dtype).float())


def size_of(text: str) -> Size:
    width, height = map(int, text.split("x"))
    return width, height


def fitted(path: str, size: Size, mode: str = "RGB") -> Image.Image:
    return ImageOps.fit(Image.open(DATA / path).convert(mode), size, Image.Resampling.LANCZOS)


def control_image(path: str, size: Size, preprocess: str) -> Image.Image:
    if preprocess == "none":
        return fitted(path, size)
    low, high = map(int, (preprocess.partition(":")[2] or "100,200").split(","))
    return Image.fromarray(cv2.Canny(np.asarray(fitted(path, size)), low, high)).convert("RGB")


def control_arguments(options: Options, size: Size) -> Options:
    count = len(options["controlnet"])
    preprocess = options.get("control-preprocess", ["none"] * count)
    images = [control_image(path, size, how) for path, how in zip(options["control-image"], preprocess, strict=True)]
    is_union = "control-type" in options
    arguments = {
        "control_image" if is_union or "image" in options else "image": images,
        "controlnet_conditioning_scale": options.get("control-scale", [1.0] * count),
        "control_guidance_start": options.get("control-start", [0.0] * count),
        "control_guidance_end": options.get("control-end", [1.0] * count),
    }
    if is_union:
        return arguments | {"control_mode": [CONTROL_TYPES.index(name) for name in options["control-type"]]}
    return arguments if count > 1 else {name: values[0] for name, values in arguments.items()}


def instantid() -> Any:
    """The authors' module, which must be on the path."""
    module: Any = importlib.import_module("pipeline_stable_diffusion_xl_instantid")
    full_size = importlib.import_module("ip_adapter.resampler").Resampler
    module.Resampler = lambda **settings: full_size(**settings | RESAMPLER)
    return module


def read_face(path: str) -> Options:
    """For a photo, what insightface found in it."""
    return read_json((DATA / path).with_suffix(".json"))


def face_arguments(options: Options, size: Size) -> Options:
    if "keypoints" in options:
        image = fitted(options["keypoints"], size)
    else:
        pose = read_face(options["pose" if "pose" in options else "face"])
        assert pose["size"][0] * size[1] == pose["size"][1] * size[0], "keypoints are scaled here, never cropped"
        image = instantid().draw_kps(Image.new("RGB", size), np.array(pose["keypoints"]) * size[0] / pose["size"][0])
    return {
        "image": image,
        "image_embeds": torch.tensor(read_face(options["face"])["embedding"]),
        "ip_adapter_scale": options.get("face-scale", 0.8),
        "controlnet_conditioning_scale": options.get("pose-scale", 0.8),
    }


def pipeline_class(options: Options) -> Any:
    if "instantid" in options:
        return instantid().StableDiffusionXLInstantIDPipeline
    control = "ControlNetUnion" if "control-type" in options else "ControlNet" if "controlnet" in options else ""
    task = "Inpaint" if "mask" in options else "Img2Img" if "image" in options else ""
    return getattr(diffusers, f"StableDiffusionXL{control}{task}Pipeline")


def load_pipeline(kind: Any, model: str, options: Options, tokenizers: Path) -> Any:
    folder = MINIATURE if model == "miniature" else DATA / model
    parts: Options = {name: network((folder if (folder / name).exists() else MINIATURE) / name) for name in NETWORKS}
    # An embedding adds its word to the tokenizer.
    load_tokenizer = CLIPTokenizer.from_pretrained if "embedding" in options else stored_tokenizer
    parts |= {name: load_tokenizer(tokenizers / name) for name in PADDING}
    schedule = read_json(MINIATURE / "scheduler/scheduler_config.json")
    schedule["use_karras_sigmas"] = options.get("schedule") == "karras"
    parts["scheduler"] = SAMPLERS[options.get("sampler", "euler")].from_config(schedule)
    if folder.name == "refiner":
        parts |= {"text_encoder": None, "tokenizer": None}
        parts |= {"requires_aesthetics_score": True, "force_zeros_for_empty_prompt": False}
    if "vae" in options:
        parts["vae"] = network(DATA / options["vae"])
    if "controlnet" in options:
        controlnets = [network(DATA / path) for path in options["controlnet"]]
        parts["controlnet"] = controlnets if len(controlnets) > 1 else controlnets[0]
    if "instantid" in options:
        parts["controlnet"] = network(DATA / options["instantid"] / "ControlNetModel")
    ip_files = [DATA / path for path in options.get("ip-adapter", [])]
    if ip_files:
        parts["image_encoder"] = network(ip_files[0].parent / "image_encoder")
        side = parts["image_encoder"].config.image_size
        parts["feature_extractor"] = CLIPImageProcessorPil(size={"shortest_edge": side}, crop_size=side)

    pipeline = kind(**parts, add_watermarker=False)
    pipeline.set_progress_bar_config(disable=True)
    if ip_files:
        pipeline.load_ip_adapter(str(ip_files[0].parent), "", [file.name for file in ip_files])
        pipeline.set_ip_adapter_scale(options["ip-scale"])
    if "instantid" in options:
        pipeline.load_ip_adapter_instantid(DATA / options["instantid"] / "ip-adapter.bin")
    for embedding in options.get("embedding", []):
        path, _, word = embedding.partition(":")
        vectors, word = load_file(DATA / path), word or Path(path).stem
        pipeline.load_textual_inversion(vectors["clip_l"], word, pipeline.tokenizer, pipeline.text_encoder)
        pipeline.load_textual_inversion(vectors["clip_g"], word, pipeline.tokenizer_2, pipeline.text_encoder_2)
        # Under SDXL's stale id of 2, transformers pools at the highest id, which is now the embedding's, and not at the
        # end of the text. Its source says that such a config is wrong for added tokens.
        for module in pipeline.text_encoder_2.modules():
            if hasattr(module, "eos_token_id"):
                module.eos_token_id = pipeline.tokenizer_2.eos_token_id
    return pipeline


def first_pass_arguments(options: Options, size: Size) -> Options:
    arguments: Options = {}
    if "image" in options:
        strength = options.get("strength", 1.0 if "mask" in options else 0.75)
        arguments |= {"image": fitted(options["image"], size), "strength": strength}
    if "mask" in options:
        arguments["mask_image"] = fitted(options["mask"], size, "L")
    if "mask" in options or "controlnet" in options or "image" not in options:
        arguments |= {"width": size[0], "height": size[1]}
    if "controlnet" in options:
        arguments |= control_arguments(options, size)
    if "ip-image" in options:
        arguments["ip_adapter_image"] = [Image.open(DATA / path) for path in options["ip-image"]]
    if "instantid" in options:
        arguments |= face_arguments(options, size)
    return arguments


def enlarged(latents: torch.Tensor, width: int, height: int) -> torch.Tensor:
    """Scaled until they cover that size, and cropped to it."""
    rows, columns = latents.shape[2:]
    cover = (max(height, width * rows // columns), max(width, height * columns // rows))
    top, left = (cover[0] - height) // 2, (cover[1] - width) // 2
    return torch.nn.functional.interpolate(latents, cover, mode="bilinear")[
        ..., top : top + height, left : left + width
    ]


def draw(case: Case, seed: int, tokenizers: Path, rounded: bool = False) -> Image.Image:
    options = case["options"]
    generator = torch.Generator("cpu").manual_seed(seed)

    def run(kind: Any, model: str, **arguments: Any) -> Any:
        pipeline = load_pipeline(kind, model, options, tokenizers)
        if rounded:
            round_like_a_gpu(pipeline)
        usual = {"num_inference_steps": options["steps"], "guidance_scale": options["guidance"], "generator": generator}
        if "guidance-rescale" in options:
            usual["guidance_rescale"] = options["guidance-rescale"]
        return pipeline(**usual | prompt_arguments(pipeline, case) | arguments).images

    if "size" in options:
        size = size_of(options["size"])
    else:
        photo = Image.open(DATA / options["image"])
        size = (round(photo.width / 8) * 8, round(photo.height / 8) * 8)
    first_pass = functools.partial(run, pipeline_class(options), case["model"], **first_pass_arguments(options, size))
    second_pass = functools.partial(run, diffusers.StableDiffusionXLImg2ImgPipeline)

    if "refiner" in options:
        latents = first_pass(output_type="latent", denoising_end=options["refiner-start"])
        return second_pass(options["refiner"], image=latents, denoising_start=options["refiner-start"])[0]
    if "hires-size" in options or "hires-scale" in options:
        scale = options.get("hires-scale")
        width, height = (int(side * scale) for side in size) if scale else size_of(options["hires-size"])
        latents = first_pass(output_type="latent")
        return second_pass(
            case["model"],
            image=enlarged(latents, width // 8, height // 8),
            num_inference_steps=options.get("hires-steps", options["steps"]),
            strength=options.get("hires-strength", 0.7),
        )[0]
    return first_pass()[0]
