"""Record what each network of a Z-Image, FLUX.1 or FLUX.2 klein folder computes in true fp32, on seeded inputs.

    cd tests/data/families
    record="python ../../../tools/references/family_components.py --size 80x48 --vae-size 48x32 --context 40 --every 24"
    for name in z-image-turbo flux-dev klein; do $record $name $name.safetensors; done
    $record flux-schnell flux-schnell.safetensors --only transformer

Inputs and outputs are stored as `NETWORK.NAME`, with a batch of one, and with images and latents in NHWC and not
packed into patches. Inputs are exact in bf16 and fp16. Beside each output, `.error.bf16` holds |out - ref| / |ref|
for diffusers in bf16.

text encoders  `ids`, of which the first `length` are the prompt and the rest padding. CLIP gives `pooled`. The others
               give `hidden`: the `rows` of what the pipeline passes to the transformer.
transformer    `latents`, `context` and `timestep` (1000 sigma). FLUX.1 adds `pooled` and `guidance` (such as 4).
               `output` is what the scheduler gets, so Z-Image's is negated. klein adds the latents of a `reference`,
               and `output_with_reference`.
vae            `latents` decode to `output`. `image` encodes to `moments`: means, then log variances. None is scaled.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from components import Tensors, noise, parse_size, run_vae
from diffusers import Flux2KleinPipeline, FluxPipeline
from family_folders import load_network, network_classes, read_json
from safetensors.torch import save_file

type Run = Callable[[torch.nn.Module, Tensors], Tensors]

TOKENS, CLIP_TOKENS, PROMPT_TOKENS = 512, 77, 45
QWEN_PADDING = 151643
KLEIN_LAYERS = (9, 18, 27)
VAE_SCALE = 8
# These stay exact in bf16 where the models divide or multiply them by 1000, so they add nothing to its error.
TIMESTEP, GUIDANCE = 250.0, 4.0


def channels_first(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 3, 1, 2).contiguous()


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 2, 3, 1)


def run_clip(encoder: torch.nn.Module, inputs: Tensors) -> Tensors:
    return {"pooled": encoder(inputs["ids"]).pooler_output}


def run_t5(encoder: torch.nn.Module, inputs: Tensors) -> Tensors:
    return {"hidden": encoder(inputs["ids"]).last_hidden_state[:, inputs["rows"]]}


def qwen_states(encoder: torch.nn.Module, inputs: Tensors) -> list[torch.Tensor]:
    mask = torch.arange(TOKENS, device=encoder.device)[None] < inputs["length"]
    states = encoder.base_model(inputs["ids"], attention_mask=mask, output_hidden_states=True).hidden_states
    return [state[:, inputs["rows"]] for state in states]


def run_z_image_qwen(encoder: torch.nn.Module, inputs: Tensors) -> Tensors:
    return {"hidden": qwen_states(encoder, inputs)[-2]}


def run_klein_qwen(encoder: torch.nn.Module, inputs: Tensors) -> Tensors:
    states = qwen_states(encoder, inputs)
    return {"hidden": torch.cat([states[layer] for layer in KLEIN_LAYERS], -1)}


def run_z_image(transformer: torch.nn.Module, inputs: Tensors) -> Tensors:
    latents = channels_first(inputs["latents"]).unsqueeze(2)
    (output,) = transformer(list(latents), 1 - inputs["timestep"].float() / 1000, list(inputs["context"]))[0]
    return {"output": -channels_last(output.squeeze(1)[None])}


def run_flux(transformer: torch.nn.Module, inputs: Tensors) -> Tensors:
    latents, context = channels_first(inputs["latents"]), inputs["context"]
    height, width = latents.shape[2:]
    tokens = transformer(
        hidden_states=FluxPipeline._pack_latents(latents, *latents.shape),
        encoder_hidden_states=context,
        pooled_projections=inputs["pooled"],
        timestep=inputs["timestep"] / 1000,
        guidance=inputs.get("guidance"),
        img_ids=FluxPipeline._prepare_latent_image_ids(1, height // 2, width // 2, latents.device, latents.dtype),
        txt_ids=context.new_zeros(context.shape[1], 3),
    ).sample
    return {"output": channels_last(FluxPipeline._unpack_latents(tokens, height, width, 1))}


def run_klein(transformer: torch.nn.Module, inputs: Tensors) -> Tensors:
    klein = Flux2KleinPipeline
    latents, reference = (klein._patchify_latents(channels_first(inputs[name])) for name in ("latents", "reference"))
    ids = [klein._prepare_latent_ids(latents), klein._prepare_image_ids([reference])]

    def run(images: list[torch.Tensor]) -> torch.Tensor:
        tokens = transformer(
            hidden_states=torch.cat([klein._pack_latents(image) for image in images], 1),
            encoder_hidden_states=inputs["context"],
            timestep=inputs["timestep"] / 1000,
            img_ids=torch.cat(ids[: len(images)], 1).to(latents.device),
            txt_ids=klein._prepare_text_ids(inputs["context"]).to(latents.device),
        ).sample
        patches = tokens[:, : ids[0].shape[1]].transpose(1, 2).reshape(latents.shape)
        return channels_last(klein._unpatchify_latents(patches))

    return {"output": run([latents]), "output_with_reference": run([latents, reference])}


def run_both_ways(vae: torch.nn.Module, inputs: Tensors) -> Tensors:
    moments = vae.encode(channels_first(inputs["image"])).latent_dist.parameters
    return run_vae(vae, inputs) | {"moments": channels_last(moments)}


def text_inputs(tokens: int, words: int, end: int, padding: int) -> Tensors:
    """A prompt of ids below `words`."""
    ids = torch.randint(3, words, (1, tokens), dtype=torch.int32)
    ids[0, PROMPT_TOKENS - 1] = end
    ids[0, PROMPT_TOKENS:] = padding
    return {"ids": ids, "length": torch.tensor([PROMPT_TOKENS], dtype=torch.int32)}


def rows(count: int, every: int) -> Tensors:
    """The ends of the prompt and of its padding are always among them."""
    chosen = {*range(0, count, every), 1, PROMPT_TOKENS - 1, PROMPT_TOKENS, TOKENS - 1}
    return {"rows": torch.tensor(sorted(row for row in chosen if row < count), dtype=torch.int32)}


def cases(arguments: argparse.Namespace) -> dict[str, tuple[Run, Tensors]]:
    """How to run each network, and on what."""
    config, vae = (read_json(arguments.model / name / "config.json") for name in ("transformer", "vae"))

    def latents(width: int, height: int) -> torch.Tensor:
        return noise(1, height // VAE_SCALE, width // VAE_SCALE, vae["latent_channels"])

    width, height = arguments.vae_size or arguments.size
    image = (2 * torch.rand(1, height, width, 3) - 1).half().bfloat16().float()
    found: dict[str, tuple[Run, Tensors]] = {
        "vae": (run_both_ways, {"latents": latents(width, height), "image": image})
    }
    inputs = {
        "latents": latents(*arguments.size),
        "context": noise(1, arguments.context, config.get("cap_feat_dim") or config["joint_attention_dim"]),
        "timestep": torch.tensor([TIMESTEP]),
    }
    qwen = text_inputs(TOKENS, QWEN_PADDING, end=198, padding=QWEN_PADDING)
    match config["_class_name"]:
        case "ZImageTransformer2DModel":
            found["text_encoder"] = (run_z_image_qwen, qwen | rows(PROMPT_TOKENS, 1))
            found["transformer"] = (run_z_image, inputs)
        case "Flux2Transformer2DModel":
            found["text_encoder"] = (run_klein_qwen, qwen | rows(TOKENS, arguments.every))
            found["transformer"] = (run_klein, inputs | {"reference": latents(32, 64)})
        case "FluxTransformer2DModel":
            clip = text_inputs(CLIP_TOKENS, 49406, end=49407, padding=49407)
            clip["ids"][0, 0] = 49406
            t5 = text_inputs(TOKENS, 32000, end=1, padding=0)
            inputs["pooled"] = noise(1, config["pooled_projection_dim"])
            if config["guidance_embeds"]:
                inputs["guidance"] = torch.tensor([GUIDANCE])
            found["text_encoder"] = (run_clip, clip)
            found["text_encoder_2"] = (run_t5, t5 | rows(TOKENS, arguments.every))
            found["transformer"] = (run_flux, inputs)
        case other:
            raise SystemExit(f"{arguments.model}: its transformer is a {other}; expected Z-Image, FLUX.1 or klein")
    return found


def record(model: Path, name: str, device: str, run: Run, inputs: Tensors) -> Tensors:
    """The fp32 outputs, and the error of bf16. Each is loaded by itself, since FLUX.1 takes 48 GB in fp32."""

    def run_in(dtype: torch.dtype) -> Tensors:
        torch.cuda.empty_cache()
        cast = {key: x.to(device, dtype if x.is_floating_point() else None) for key, x in inputs.items()}
        outputs = run(load_network(model, name, dtype, device), cast)
        return {key: output.float().cpu().contiguous() for key, output in outputs.items()}

    references = run_in(torch.float32)
    errors = {}
    for key, output in run_in(torch.bfloat16).items():
        reference = references[key].double()
        errors[f"{key}.error.bf16"] = ((output - reference).norm() / reference.norm()).float().reshape(1)
    return references | errors


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a diffusers folder")
    parser.add_argument("output", type=Path, help="the safetensors file to write")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", type=parse_size, default=(1024, 1024), metavar="WxH", help="of the image")
    parser.add_argument("--vae-size", type=parse_size, metavar="WxH", help="of the VAE's image (default: --size)")
    parser.add_argument("--context", type=int, default=TOKENS, metavar="N", help="the transformer's text tokens")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="keep every Nth row of a padded prompt")
    parser.add_argument("--only", metavar="NETWORK", help="just this one, such as transformer")
    arguments = parser.parse_args()
    networks = network_classes(arguments.model)
    if arguments.only not in (None, *networks):
        parser.error(f"--only {arguments.only}: expected one of {', '.join(networks)}")

    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    tensors: Tensors = {}
    for name, (run, inputs) in cases(arguments).items():
        if arguments.only in (None, name):
            results = record(arguments.model, name, arguments.device, run, inputs)
            tensors |= {f"{name}.{key}": value for key, value in (inputs | results).items()}
    save_file(tensors, arguments.output)
    for name, value in tensors.items():
        if ".error." in name:
            print(f"{name:48}{value.item():.2e}")


if __name__ == "__main__":
    main()
