"""Time diffusers on a folder, and print the result as JSON.

    python bench/peer.py FOLDER --mode compile

eager:   fp16 on the GPU, as diffusers comes.
compile: its fastest form: torch.compile with CUDA graphs, fused projections, channels last and a bf16 VAE.
slice:   one step of the UNet on 16 SMs, under a CUDA graph, with fused projections and channels last.
cpu:     fp32.

An image is timed from token ids, for a prompt and a negative prompt, to pixels in host memory.

That is for SDXL. For Z-Image, FLUX.1 and FLUX.2 klein it times one call of the transformer, which is a step without
CFG, and reads no other part. That runs in bf16, or on the CPU in fp32. `compile` and `slice` compile its blocks.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import psutil
import torch
from diffusers import ControlNetModel, StableDiffusionXLControlNetPipeline, StableDiffusionXLPipeline

SLICE_SMS = 16
# The others pad their prompts. Z-Image's is as long as its words.
PADDED_TOKENS, Z_IMAGE_TOKENS = 512, 64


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


def stream_on_a_slice() -> torch.cuda.ExternalStream:
    from cuda.bindings import driver  # Here, as only PyTorch for CUDA brings it.

    def call(name: str, *arguments: object) -> Any:
        status, result, *_ = getattr(driver, name)(*arguments)
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{name}: {status}")
        return result

    card = call("cuDeviceGetDevResource", 0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    part = call("cuDevSmResourceSplitByCount", 1, card, 0, SLICE_SMS)[0]
    flags = int(driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM)
    context = call("cuGreenCtxCreate", call("cuDevResourceGenerateDesc", [part], 1), 0, flags)
    return torch.cuda.ExternalStream(
        int(call("cuGreenCtxStreamCreate", context, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING), 0))
    )


def step_timer(pipeline: StableDiffusionXLPipeline, size: str) -> Callable[[], float]:
    width, height = (int(side) // pipeline.vae_scale_factor for side in size.split("x"))
    pipeline.unet.to(memory_format=torch.channels_last).fuse_qkv_projections()
    context, pooled = (torch.cat([part, part]) for part in encode(pipeline))
    noise = partial(torch.randn, device="cuda", dtype=pipeline.dtype)
    conditions = {"text_embeds": pooled, "time_ids": noise(2, 6)}
    step = partial(pipeline.unet, noise(2, 4, height, width), noise(1), context, added_cond_kwargs=conditions)
    stream, graph = stream_on_a_slice(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
    stream.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        step()

    def time_step(_inputs: object = step) -> float:  # The graph reads them, so they must live.
        start = time.perf_counter()
        with torch.cuda.stream(stream):
            graph.replay()
        stream.synchronize()
        return time.perf_counter() - start

    return time_step


def transformer_inputs(transformer: torch.nn.Module, size: str) -> dict[str, Any]:
    config, device = transformer.config, transformer.device
    columns, rows = (int(side) // 16 for side in size.split("x"))
    noise = partial(torch.randn, device=device, dtype=transformer.dtype)
    half = torch.full((1,), 0.5, device=device, dtype=transformer.dtype)
    if isinstance(transformer, diffusers.ZImageTransformer2DModel):
        latents = noise(config.in_channels, 1, 2 * rows, 2 * columns)
        return {"x": [latents], "t": half, "cap_feats": [noise(Z_IMAGE_TOKENS, config.cap_feat_dim)]}
    axes = len(config.axes_dims_rope)
    inputs = {
        "hidden_states": noise(1, rows * columns, config.in_channels),
        "encoder_hidden_states": noise(1, PADDED_TOKENS, config.joint_attention_dim),
        "timestep": half,
        "guidance": half if config.guidance_embeds else None,
        "img_ids": torch.randint(rows, (rows * columns, axes), device=device).float(),
        "txt_ids": torch.zeros(PADDED_TOKENS, axes, device=device),
    }
    if isinstance(transformer, diffusers.FluxTransformer2DModel):
        inputs["pooled_projections"] = noise(1, config.pooled_projection_dim)
    return inputs


def transformer_timer(folder: Path, mode: str, size: str) -> Callable[[], float]:
    device, dtype = ("cpu", torch.float32) if mode == "cpu" else ("cuda", torch.bfloat16)
    network_class = getattr(diffusers, json.loads((folder / "config.json").read_text())["_class_name"])
    transformer = network_class.from_pretrained(folder, dtype=dtype, device_map=device)
    if mode in ("compile", "slice"):
        transformer.compile_repeated_blocks()
    inputs = transformer_inputs(transformer, size)
    backend = torch.get_device_module(device)
    stream = stream_on_a_slice() if mode == "slice" else backend.current_stream()

    def time_step() -> float:
        backend.synchronize()
        start = time.perf_counter()
        with backend.stream(stream):
            transformer(**inputs)
        if device == "cuda":
            stream.synchronize()
        return time.perf_counter() - start

    return time_step


def sdxl_timer(arguments: argparse.Namespace) -> Callable[[], float]:
    pipeline = load(arguments.folder, arguments.mode)
    if arguments.instantid:
        pipeline = add_instantid(pipeline, arguments.instantid)
    if arguments.mode == "compile":
        compile_networks(pipeline)
    if arguments.mode == "slice":
        return step_timer(pipeline, arguments.size)
    return partial(time_image, pipeline, arguments)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mode", choices=("eager", "compile", "slice", "cpu"), default="compile")
    parser.add_argument("--instantid", type=Path, help="a folder, as from random_adapters.py")
    parser.add_argument("--size", default="1024x1024", metavar="WxH")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--guidance", type=float, default=7.5)
    parser.add_argument("--runs", type=int, default=5, help="images or steps to time, after the warm-up")
    parser.add_argument("--wait", action="store_true", help="warm up, print `ready`, and go on once stdin closes")
    arguments = parser.parse_args()

    transformer = arguments.folder / "transformer"
    if transformer.is_dir():
        if arguments.instantid:
            parser.error("--instantid: it is for SDXL")
        is_step, time_once = True, transformer_timer(transformer, arguments.mode, arguments.size)
    else:
        is_step, time_once = arguments.mode == "slice", sdxl_timer(arguments)
    time_once()
    first_seconds = time.time() - psutil.Process().create_time()
    if arguments.mode == "compile":
        # CUDA graphs are recorded on a later call than the one that compiles.
        for _ in range(2):
            time_once()
    torch.cuda.empty_cache()
    if arguments.wait:
        print("ready", flush=True)
        sys.stdin.read()

    seconds = [time_once() for _ in range(arguments.runs)]
    unit = "step" if is_step else "image"
    result = {
        "name": f"diffusers {diffusers.__version__}, torch {torch.__version__}, {arguments.mode}",
        f"seconds_per_{unit}": statistics.median(seconds),
        f"first_{unit}_seconds": first_seconds,
        f"{unit}_seconds": seconds,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
