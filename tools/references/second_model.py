"""Write tests/data/second: a random SDXL that differs from the miniature wherever a config can.

    python tools/references/second_model.py

The trained miniature forgives mistakes. Here every bias, norm and attention moves the output, and the three ways
to store weights all appear: bf16 shards, a plain fp32 file and fp16 variants. Only their listings are committed.
"""

import shutil

import torch
from clip_tokenizers import PADDING, Merge, tokens, write_tokenizers
from diffusers import AutoencoderKL, EulerAncestralDiscreteScheduler, StableDiffusionXLPipeline, UNet2DConditionModel
from folders import MODELS
from listings import randomise
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

WORDS = "the on and red green blue yellow purple circle square triangle background picture lighthouse storm over sea"


def merges_for(words: list[str]) -> list[Merge]:
    """Merges that spell each word from left to right."""
    merges = [
        (word[:i], word[i] + ("</w>" if i == len(word) - 1 else "")) for word in words for i in range(1, len(word))
    ]
    return list(dict.fromkeys(merges))


def build(vocabulary: int) -> dict[str, torch.nn.Module]:
    text = {"vocab_size": vocabulary, "bos_token_id": vocabulary - 2, "eos_token_id": vocabulary - 1}
    return {
        "unet": UNet2DConditionModel(
            sample_size=24,
            block_out_channels=(16, 24, 32, 48),
            layers_per_block=1,
            norm_num_groups=4,
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            attention_head_dim=(1, 1, 4, 3),
            transformer_layers_per_block=(2, 2, 1, 3),
            use_linear_projection=False,
            cross_attention_dim=56,
            addition_embed_type="text_time",
            addition_time_embed_dim=16,
            projection_class_embeddings_input_dim=6 * 16 + 40,
        ),
        "vae": AutoencoderKL(
            sample_size=96,
            block_out_channels=(8, 16, 24),
            layers_per_block=1,
            norm_num_groups=2,
            down_block_types=("DownEncoderBlock2D",) * 3,
            up_block_types=("UpDecoderBlock2D",) * 3,
            scaling_factor=0.5,
            latents_mean=(0.5, -1.0, 0.25, 1.5),
            latents_std=(0.75, 1.25, 0.5, 1.0),
        ),
        "text_encoder": CLIPTextModel(
            CLIPTextConfig(hidden_size=32, intermediate_size=48, num_hidden_layers=4, num_attention_heads=2, **text)
        ),
        "text_encoder_2": CLIPTextModelWithProjection(
            CLIPTextConfig(
                hidden_size=24,
                intermediate_size=72,
                num_hidden_layers=3,
                num_attention_heads=3,
                hidden_act="gelu",
                projection_dim=40,
                **text,
            )
        ),
    }


@torch.no_grad()
def main() -> None:
    folder = MODELS["second"]
    shutil.rmtree(folder, ignore_errors=True)
    merges = merges_for(WORDS.split())
    write_tokenizers(folder, merges)

    networks = build(len(tokens(merges)))
    scheduler = EulerAncestralDiscreteScheduler(
        beta_start=0.001,
        beta_end=0.01,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
    )
    tokenizers = {name: CLIPTokenizer.from_pretrained(folder / name) for name in PADDING}
    StableDiffusionXLPipeline(
        **networks, **tokenizers, scheduler=scheduler, force_zeros_for_empty_prompt=False, add_watermarker=False
    ).save_config(folder)
    scheduler.save_config(folder / "scheduler")
    networks["unet"].bfloat16().save_pretrained(folder / "unet", max_shard_size="1MB")
    networks["vae"].save_pretrained(folder / "vae")
    for name in ("text_encoder", "text_encoder_2"):
        networks[name].half().save_pretrained(folder / name, variant="fp16")
    randomise(folder)


if __name__ == "__main__":
    main()
