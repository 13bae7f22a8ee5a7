"""Record what each network of an SDXL folder computes in true fp32, on seeded inputs.

    python tools/references/components.py miniature/model tests/data/miniature.safetensors --size 120x88
    python tools/references/components.py tests/data/second tests/data/second.safetensors --size 52x40

Inputs and outputs are stored as `NETWORK.NAME`, with images and latents in NHWC. Inputs are exact in bf16 and fp16.
Beside each output, `.error.fp16` and `.error.bf16` hold |out - ref| / |ref| for diffusers in that precision.
"""

import argparse
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import UNet2DConditionModel
from folders import load_network
from safetensors.torch import save_file
from torch.overrides import TorchFunctionMode

type Tensors = dict[str, torch.Tensor]
type Run = Callable[[torch.nn.Module, Tensors], Tensors]

PRECISIONS = {"fp16": torch.float16, "bf16": torch.bfloat16}
LARGE = 2**29
PIECES = 16


def noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape).half().bfloat16().float()


def token_ids(vocabulary: int, padding: int) -> torch.Tensor:
    """A short prompt and a long one. The start and end markers are the two highest ids."""
    ids = torch.randint(1, vocabulary - 2, (2, 77), dtype=torch.int32)
    ids[:, 0] = vocabulary - 2
    for row, end in zip(ids, (9, 70), strict=True):
        row[end] = vocabulary - 1
        row[end + 1 :] = padding
    return ids


def run_text_encoder(encoder: torch.nn.Module, inputs: Tensors) -> Tensors:
    result = encoder(inputs["ids"], output_hidden_states=True)
    return {"hidden": result.hidden_states[-2]} | ({"pooled": result.text_embeds} if "text_embeds" in result else {})


def run_unet(unet: UNet2DConditionModel, inputs: Tensors) -> Tensors:
    conditions = {"text_embeds": inputs["pooled"], "time_ids": inputs["time_ids"]}
    latents = inputs["latents"].permute(0, 3, 1, 2).contiguous()
    output = unet(latents, inputs["timestep"], inputs["context"], added_cond_kwargs=conditions).sample
    return {"output": output.permute(0, 2, 3, 1)}


class InPieces(TorchFunctionMode):
    """Runs PyTorch's image ops on pieces of a large tensor, which is exact. Past 2^31 elements they crawl or fail."""

    def __torch_function__(self, op: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op not in (torch.conv2d, F.group_norm, F.interpolate) or args[0].numel() < LARGE:
            return op(*args, **kwargs)
        x = args[0]
        if op is F.interpolate:
            pieces = (op(part, *args[1:], **kwargs) for part in x.chunk(PIECES, 1))
            return join(pieces, 1, x.shape[1])
        if op is F.group_norm:
            groups = zip(
                *(t.chunk(args[1], -min(t.dim(), 3)) for t in (x, kwargs["weight"], kwargs["bias"])), strict=True
            )
            return join((op(part, 1, weight, bias, kwargs["eps"]) for part, weight, bias in groups), 1, x.shape[1])
        # The decoder's convolutions keep the size, so each band needs only its neighbours' nearest rows.
        height, halo = x.shape[2], args[1].shape[2] // 2
        rows = -(-height // PIECES)
        bands = (
            op(x[:, :, max(0, top - halo) : top + rows + halo], *args[1:])[:, :, min(top, halo) :][:, :, :rows]
            for top in range(0, height, rows)
        )
        return join(bands, 2, height)


def join(pieces: Iterator[torch.Tensor], axis: int, length: int) -> torch.Tensor:
    """Like torch.cat, without holding every piece beside the result."""
    first = next(pieces)
    whole = first.new_empty((*first.shape[:axis], length, *first.shape[axis + 1 :]))
    for place, piece in zip(whole.split(first.shape[axis], axis), itertools.chain([first], pieces), strict=True):
        place.copy_(piece)
    return whole


def run_vae(vae: torch.nn.Module, inputs: Tensors) -> Tensors:
    with InPieces():
        return {"output": vae.decode(inputs["latents"].permute(0, 3, 1, 2).contiguous()).sample.permute(0, 2, 3, 1)}


def cases(model: Path, size: tuple[int, int] | None) -> dict[str, tuple[Run, Tensors]]:
    """How to run each network, and on what."""
    first, second, unet, vae = (
        json.loads((model / name / "config.json").read_text())
        for name in ("text_encoder", "text_encoder_2", "unet", "vae")
    )
    scale = 2 ** (len(vae["block_out_channels"]) - 1)
    width, height = size or (unet["sample_size"] * scale,) * 2
    latent_shape = (height // scale, width // scale, unet["in_channels"])
    sizes = torch.tensor([[height, width, 0, 0, height, width], [768, 1024, 16, 40, 896, 1152]])
    unet_inputs = {
        "latents": noise(2, *latent_shape),
        "timestep": torch.tensor([760.0]),
        "context": noise(2, 77, unet["cross_attention_dim"]),
        "pooled": noise(2, second["projection_dim"]),
        "time_ids": sizes.bfloat16().float(),
    }
    return {
        "text_encoder": (run_text_encoder, {"ids": token_ids(first["vocab_size"], first["vocab_size"] - 1)}),
        "text_encoder_2": (run_text_encoder, {"ids": token_ids(second["vocab_size"], 0)}),
        "unet": (run_unet, unet_inputs),
        "vae": (run_vae, {"latents": noise(1, *latent_shape)}),
    }


def record(network: torch.nn.Module, run: Run, inputs: Tensors) -> Tensors:
    """The fp32 outputs, and the error of each lower precision."""
    weights = network.state_dict()

    def run_in(dtype: torch.dtype) -> Tensors:
        network.load_state_dict({name: weight.to(dtype) for name, weight in weights.items()}, assign=True)
        cast = {name: x.to(network.device, dtype if x.is_floating_point() else None) for name, x in inputs.items()}
        return {name: output.float().cpu().contiguous() for name, output in run(network, cast).items()}

    references = run_in(torch.float32)
    errors = {}
    for precision, dtype in PRECISIONS.items():
        for name, output in run_in(dtype).items():
            reference = references[name].double()
            errors[f"{name}.error.{precision}"] = ((output - reference).norm() / reference.norm()).float().reshape(1)
    return references | errors


def parse_size(text: str) -> tuple[int, int]:
    width, height = text.split("x")
    return int(width), int(height)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a diffusers folder")
    parser.add_argument("output", type=Path, help="the safetensors file to write")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", type=parse_size, metavar="WxH", help="of the image (default: the model's)")
    parser.add_argument("--only", metavar="NETWORK", help="just this one, such as vae")
    arguments = parser.parse_args()

    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    tensors: Tensors = {}
    for name, (run, inputs) in cases(arguments.model, arguments.size).items():
        if arguments.only not in (None, name):
            continue
        results = record(load_network(arguments.model, name).to(arguments.device), run, inputs)
        tensors |= {f"{name}.{key}": value for key, value in (inputs | results).items()}
    save_file(tensors, arguments.output)
    for name, value in tensors.items():
        if ".error." in name:
            print(f"{name:36}{value.item():.2e}")


if __name__ == "__main__":
    main()
