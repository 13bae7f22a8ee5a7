"""Time diffusers on an SDXL folder, and print the result as JSON.

    python bench/peer.py FOLDER --mode compile

eager:   fp16 on the GPU, as diffusers comes.
compile: its fastest form: torch.compile with CUDA graphs, fused projections, channels last and a bf16 VAE.
cpu:     fp32.

An image is timed from token ids, for a prompt and a negative prompt, to pixels in host memory.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import diffusers
import psutil
import torch
from diffusers import ControlNetModel, StableDiffusionXLControlNetPipeline, StableDiffusionXLPipeline


def load(folder: Path, mode: str) -> StableDiffusionXLPipeline:
    device, dtype = ("cpu", torch.float32) if mode == "cpu" else ("cuda", torch.float16)
    pipeline = StableDiffusionXLPipeline.from_pretrained(
        folder, variant="fp16", dtype=dtype, tokenizer=None, tokenizer_2=None, add_watermarker=False
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device)


def compile_networks(pipeline: StableDiffusionXLPipeline) -> None:
    pipeline.unet.to(memory_format=torch.channels_last).fuse_qkv_projections()
    pipeline.unet = torch.compile(pipeline.unet, mode="reduce-overhead", fullgraph=True)
    pipeline.vae.bfloat16().to(memory_format=torch.channels_last)
    decode = torch.compile(pipeline.vae.decode, mode="reduce-overhead")
    pipeline.vae.decode = lambda latents, **options: decode(latents.bfloat16(), **options)


def add_instantid(pipeline: StableDiffusionXLPipeline, folder: Path) -> StableDiffusionXLControlNetPipeline:
    """diffusers has no InstantID. Its ControlNet with an IP-Adapter Plus does the same work from the same files."""
    controlnet = ControlNetModel.from_pretrained(folder / "ControlNetModel", dtype=pipeline.dtype).to(pipeline.device)
    both = StableDiffusionXLControlNetPipeline(**pipeline.components, controlnet=controlnet, add_watermarker=False)
    both.load_ip_adapter(str(folder), "", "ip-adapter.bin", image_encoder_folder=None)
    both.set_progress_bar_config(disable=True)
    return both


def encode(pipeline: StableDiffusionXLPipeline) -> tuple[torch.Tensor, torch.Tensor]:
    """The context and the pooled vector of a random prompt."""
    ids = torch.randint(pipeline.text_encoder.config.vocab_size, (1, 77), device=pipeline.device)
    first = pipeline.text_encoder(ids, output_hidden_states=True)
    second = pipeline.text_encoder_2(ids, output_hidden_states=True)
    return torch.cat([first.hidden_states[-2], second.hidden_states[-2]], -1), second.text_embeds


def time_image(pipeline: StableDiffusionXLPipeline, arguments: argparse.Namespace) -> float:
    width, height = map(int, arguments.size.split("x"))
    face = {
        "image": torch.rand(1, 3, height, width),
        "ip_adapter_image_embeds": [torch.randn(2, 1, 1, 512, dtype=pipeline.dtype)],
    }
    start = time.perf_counter()
    (context, pooled), (negative_context, negative_pooled) = encode(pipeline), encode(pipeline)
    pipeline(
        prompt_embeds=context,
        pooled_prompt_embeds=pooled,
        negative_prompt_embeds=negative_context,
        negative_pooled_prompt_embeds=negative_pooled,
        width=width,
        height=height,
        num_inference_steps=arguments.steps,
        guidance_scale=arguments.guidance,
        **(face if arguments.instantid else {}),
    )
    return time.perf_counter() - start


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mode", choices=("eager", "compile", "cpu"), default="compile")
    parser.add_argument("--instantid", type=Path, help="a folder, as from random_adapters.py")
    parser.add_argument("--size", default="1024x1024", metavar="WxH")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--guidance", type=float, default=7.5)
    parser.add_argument("--runs", type=int, default=5, help="images to time, after the warm-up")
    parser.add_argument("--wait", action="store_true", help="warm up, print `ready`, and go on once stdin closes")
    arguments = parser.parse_args()

    pipeline = load(arguments.folder, arguments.mode)
    if arguments.instantid:
        pipeline = add_instantid(pipeline, arguments.instantid)
    if arguments.mode == "compile":
        compile_networks(pipeline)
    time_image(pipeline, arguments)
    first_image_seconds = time.time() - psutil.Process().create_time()
    if arguments.mode == "compile":
        # CUDA graphs are recorded on a later call than the one that compiles.
        for _ in range(2):
            time_image(pipeline, arguments)
    torch.cuda.empty_cache()
    if arguments.wait:
        print("ready", flush=True)
        sys.stdin.read()

    seconds = [time_image(pipeline, arguments) for _ in range(arguments.runs)]
    result = {
        "name": f"diffusers {diffusers.__version__}, torch {torch.__version__}, {arguments.mode}",
        "seconds_per_image": statistics.median(seconds),
        "first_image_seconds": first_image_seconds,
        "image_seconds": seconds,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
