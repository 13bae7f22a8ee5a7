"""The sizes and settings of Z-Image Turbo, FLUX.1-dev and FLUX.2 klein 4B, as their diffusers folders give them."""

from dataclasses import dataclass, field
from typing import Any

type Config = dict[str, Any]


@dataclass(frozen=True)
class Family:
    pipeline: str
    networks: dict[str, Config]
    tokenizers: dict[str, str]
    scheduler: Config
    options: Config = field(default_factory=dict)


CLIP: Config = {
    "architectures": ["CLIPTextModel"],
    "model_type": "clip_text_model",
    "vocab_size": 49408,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "projection_dim": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "hidden_act": "quick_gelu",
    "max_position_embeddings": 77,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
T5: Config = {
    "architectures": ["T5EncoderModel"],
    "model_type": "t5",
    "vocab_size": 32128,
    "d_model": 4096,
    "d_ff": 10240,
    "d_kv": 64,
    "num_heads": 64,
    "num_layers": 24,
    "feed_forward_proj": "gated-gelu",
    "dense_act_fn": "gelu_new",
    "is_gated_act": True,
    "layer_norm_epsilon": 1e-6,
    "relative_attention_max_distance": 128,
    "relative_attention_num_buckets": 32,
    "tie_word_embeddings": False,
}
QWEN3: Config = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "head_dim": 128,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 36,
    "hidden_act": "silu",
    "max_position_embeddings": 40960,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1000000,
    "tie_word_embeddings": True,
}
AUTOENCODER: Config = {
    "block_out_channels": [128, 256, 512, 512],
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "layers_per_block": 2,
    "norm_num_groups": 32,
    "sample_size": 1024,
}
FLUX_VAE: Config = AUTOENCODER | {
    "_class_name": "AutoencoderKL",
    "latent_channels": 16,
    "scaling_factor": 0.3611,
    "shift_factor": 0.1159,
    "use_quant_conv": False,
    "use_post_quant_conv": False,
}
KLEIN_VAE: Config = AUTOENCODER | {
    "_class_name": "AutoencoderKLFlux2",
    "latent_channels": 32,
    "batch_norm_eps": 1e-4,
    "patch_size": [2, 2],
    "use_quant_conv": True,
    "use_post_quant_conv": True,
}
Z_IMAGE: Config = {
    "_class_name": "ZImageTransformer2DModel",
    "in_channels": 16,
    "cap_feat_dim": 2560,
    "dim": 3840,
    "n_heads": 30,
    "n_kv_heads": 30,
    "n_layers": 30,
    "n_refiner_layers": 2,
    "axes_dims": [32, 48, 48],
    "axes_lens": [1536, 512, 512],
    "rope_theta": 256.0,
}
FLUX: Config = {
    "_class_name": "FluxTransformer2DModel",
    "in_channels": 64,
    "joint_attention_dim": 4096,
    "pooled_projection_dim": 768,
    "attention_head_dim": 128,
    "num_attention_heads": 24,
    "num_layers": 19,
    "num_single_layers": 38,
    "guidance_embeds": True,
}
KLEIN: Config = {
    "_class_name": "Flux2Transformer2DModel",
    "in_channels": 128,
    "joint_attention_dim": 7680,
    "attention_head_dim": 128,
    "num_attention_heads": 24,
    "num_layers": 5,
    "num_single_layers": 20,
    "mlp_ratio": 3.0,
    "axes_dims_rope": [32, 32, 32, 32],
    "rope_theta": 2000,
    "guidance_embeds": False,
}
FIXED_SHIFT: Config = {"_class_name": "FlowMatchEulerDiscreteScheduler", "num_train_timesteps": 1000, "shift": 3.0}
DYNAMIC_SHIFT: Config = FIXED_SHIFT | {"use_dynamic_shifting": True, "base_shift": 0.5, "max_shift": 1.15}

FAMILIES = {
    "z-image": Family(
        "ZImagePipeline",
        {"text_encoder": QWEN3, "transformer": Z_IMAGE, "vae": FLUX_VAE},
        {"tokenizer": "Qwen2Tokenizer"},
        FIXED_SHIFT,
    ),
    "flux": Family(
        "FluxPipeline",
        {"text_encoder": CLIP, "text_encoder_2": T5, "transformer": FLUX, "vae": FLUX_VAE},
        {"tokenizer": "CLIPTokenizer", "tokenizer_2": "T5TokenizerFast"},
        DYNAMIC_SHIFT,
    ),
    "klein": Family(
        "Flux2KleinPipeline",
        {"text_encoder": QWEN3, "transformer": KLEIN, "vae": KLEIN_VAE},
        {"tokenizer": "Qwen2TokenizerFast"},
        DYNAMIC_SHIFT,
        {"is_distilled": True},
    ),
}
