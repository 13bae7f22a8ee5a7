"""Writes a diffusers folder of FLUX.1, FLUX.2 klein or Z-Image as the files that people hold.

A writer that changes the weights can also write a `twin`: a diffusers folder whose transformer has, in fp32, the very
values that the file stands for. tools/references/family_single_files.py checks these files with other programs.
"""

import json
import re
import struct

import numpy as np
from checkpoints import DTYPES, read_tensors, write_tensors

TRANSFORMER = "transformer/diffusion_pytorch_model.safetensors"
# NumPy has no fp8, whose codes `checkpoints` keeps as u1, so bytes of text are S1.
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()} | {np.dtype("i1"): "I8", np.dtype("S1"): "U8"}

# From diffusers' names to the authors'. Each rule applies in turn, and tensors that end with one name are stacked.
FLUX_RULES = [
    (r"^x_embedder", "img_in"),
    (r"^context_embedder", "txt_in"),
    (r"^time_\w+\.timestep_embedder", "time_in"),
    (r"^time_\w+\.guidance_embedder", "guidance_in"),
    (r"^time_\w+\.text_embedder", "vector_in"),
    (r"_in\.linear_1", "_in.in_layer"),
    (r"_in\.linear_2", "_in.out_layer"),
    (r"^proj_out", "final_layer.linear"),
    (r"^norm_out\.linear", "final_layer.adaLN_modulation.1"),
    (r"(stream_modulation\w*)\.linear", r"\1.lin"),
    (r"^single_transformer_blocks", "single_blocks"),
    (r"^(single_blocks.\d+)\.(attn\.to_[qkv]|attn\.to_qkv_mlp_proj|proj_mlp)\.", r"\1.linear1."),
    (r"^(single_blocks.\d+)\.(attn\.to_out|proj_out)", r"\1.linear2"),
    (r"^(single_blocks.\d+)\.norm\.linear", r"\1.modulation.lin"),
    (r"^(single_blocks.\d+)\.attn\.", r"\1."),
    (r"^transformer_blocks", "double_blocks"),
    (r"\.attn\.add_[qkv]_proj", ".txt_attn.qkv"),
    (r"\.attn\.to_add_out", ".txt_attn.proj"),
    (r"\.attn\.norm_added_", ".txt_attn.norm_"),
    (r"\.attn\.to_[qkv]", ".img_attn.qkv"),
    (r"\.attn\.to_out\.0", ".img_attn.proj"),
    (r"\.attn\.", ".img_attn."),
    (r"norm_q\.weight", "norm.query_norm.scale"),
    (r"norm_k\.weight", "norm.key_norm.scale"),
    (r"norm1\.linear", "img_mod.lin"),
    (r"norm1_context\.linear", "txt_mod.lin"),
    (r"\.ff\.", ".img_mlp."),
    (r"\.ff_context\.", ".txt_mlp."),
    (r"mlp\.(net\.0\.proj|linear_in)", "mlp.0"),
    (r"mlp\.(net\.2|linear_out)", "mlp.2"),
]
Z_IMAGE_RULES = [
    (r"^all_(\w+)\.2-1", r"\1"),
    (r"\.to_[qkv]\.", ".qkv."),
    (r"\.to_out\.0", ".out"),
    (r"\.norm_([qk])", r".\1_norm"),
]
VAE_RULES = [
    (r"mid_block\.resnets\.(\d)", lambda found: f"mid.block_{int(found[1]) + 1}"),
    (r"mid_block\.attentions\.0\.", "mid.attn_1."),
    (r"group_norm", "norm"),
    (r"to_out\.0", "proj_out"),
    (r"to_([qkv])", r"\1"),
    (r"conv_norm_out", "norm_out"),
    (r"down_blocks", "down"),
    (r"up_blocks\.(\d)", lambda found: f"up.{3 - int(found[1])}"),
    (r"resnets", "block"),
    (r"(down|up)samplers\.0", r"\1sample"),
    (r"conv_shortcut", "nin_shortcut"),
    (r"^quant_conv", "encoder.quant_conv"),
    (r"^post_quant_conv", "decoder.post_quant_conv"),
]


def save(path, tensors, metadata=None):
    header, chunks, end = {"__metadata__": metadata} if metadata else {}, [], 0
    for name, tensor in tensors.items():
        offsets = [end, end := end + tensor.nbytes]
        header[name] = {"dtype": TYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
        chunks.append(tensor.tobytes())
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join([len(text).to_bytes(8, "little"), text, *chunks]))
    return path


def floats(tensor):
    if tensor.dtype == DTYPES["BF16"]:
        return (tensor.astype(np.uint32) << 16).view(np.float32)
    return tensor.astype(np.float32)


def renamed(name, rules):
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def is_z_image(folder):
    return json.loads((folder / "model_index.json").read_text())["_class_name"].startswith("ZImage")


def layout(folder, tensors):
    """For each of the authors' names, diffusers' names of its parts, in the order of their rows."""
    parts = {}
    for name in tensors:
        parts.setdefault(renamed(name, Z_IMAGE_RULES if is_z_image(folder) else FLUX_RULES), []).append(name)
    order = ["to_q.", "q_proj", "to_k", "k_proj", "to_v", "v_proj", ""]
    return {
        theirs: sorted(names, key=lambda name: next(i for i, piece in enumerate(order) if piece in name))
        for theirs, names in parts.items()
    }


def in_other_order(names, tensor):
    """FLUX's last modulation has its halves one way round for its authors, and the other for diffusers."""
    return np.roll(tensor, len(tensor) // 2, axis=0) if names[0].startswith("norm_out.") else tensor


def denoiser_tensors(folder):
    tensors = read_tensors(folder / TRANSFORMER)
    return {
        theirs: in_other_order(names, np.concatenate([tensors[name] for name in names]))
        for theirs, names in layout(folder, tensors).items()
    }


def vae_tensors(folder):
    """In LDM's names, where attention is made of 1x1 convolutions."""
    tensors = read_tensors(folder / "vae/diffusion_pytorch_model.safetensors")
    return {
        renamed(name, VAE_RULES): tensor[..., None, None] if tensor.ndim == 2 else tensor
        for name, tensor in tensors.items()
    }


def encoder_tensors(folder):
    """By ComfyUI's name for each encoder."""
    names = ["clip_l", "t5xxl"] if (folder / "text_encoder_2").exists() else ["qwen3_4b"]
    components = ["text_encoder", "text_encoder_2"]
    return {name: read_tensors(folder / components[i] / "model.safetensors") for i, name in enumerate(names)}


def write_twin(folder, twin, changed):
    """`changed` has fp32 tensors under the authors' names."""
    if twin is None:
        return
    tensors = {name: floats(tensor) for name, tensor in read_tensors(folder / TRANSFORMER).items()}
    for theirs, names in layout(folder, tensors).items():
        if theirs in changed:
            ends = np.cumsum([len(tensors[name]) for name in names])
            tensors.update(zip(names, np.split(in_other_order(names, changed[theirs]), ends[:-1]), strict=True))
    (twin / "transformer").mkdir(parents=True)
    for path in [*folder.iterdir(), folder / "transformer/config.json"]:
        if path.name != "transformer":
            (twin / path.relative_to(folder)).symlink_to(path.resolve())
    write_tensors(twin / TRANSFORMER, tensors)


def write_denoiser(folder, path, metadata=None):
    return save(path, denoiser_tensors(folder), metadata)


def write_all_in_one(folder, path, metadata=None):
    parts = {"model.diffusion_model": denoiser_tensors(folder), "vae": vae_tensors(folder)}
    parts |= {f"text_encoders.{name}.transformer": tensors for name, tensors in encoder_tensors(folder).items()}
    return save(
        path, {f"{prefix}.{name}": each for prefix, part in parts.items() for name, each in part.items()}, metadata
    )


def write_parts(folder, models):
    """Fills text_encoders/ and vae/. Returns the encoders' files, and the VAE's."""
    encoders = [
        save(models / f"text_encoders/{name}.safetensors", each) for name, each in encoder_tensors(folder).items()
    ]
    vae = vae_tensors(folder)
    return encoders, save(
        models / "vae" / ("flux2-vae.safetensors" if "bn.running_var" in vae else "ae.safetensors"), vae
    )


def write_split(folder, models, name):
    """As in ComfyUI's folder of models. Returns the denoiser's file."""
    write_parts(folder, models)
    return write_denoiser(folder, models / f"diffusion_models/{name}.safetensors")


def block_matrices(tensors):
    """In fp32, what quantisers and trainers change: the matrices inside the blocks."""
    inside = re.compile(r"(\w+_blocks|\w+_refiner|layers)\.")
    return {name: floats(tensor) for name, tensor in tensors.items() if tensor.ndim == 2 and inside.match(name)}


def round_to_fp8(values):
    """The codes of the nearest E4M3 numbers, and those numbers."""
    codes = np.arange(127)
    levels = np.where(codes < 8, codes / 512, (1 + codes % 8 / 8) * 2.0 ** (codes // 8 - 7)).astype(np.float32)
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, np.abs(values))
    return (nearest + 128 * np.signbit(values)).astype("u1"), np.copysign(levels[nearest], values)


def write_scaled_fp8(folder, path, twin=None):
    """ComfyUI's older form, with a marker and a scale_weight for each layer."""
    tensors, changed = denoiser_tensors(folder), {}
    for name, weight in block_matrices(tensors).items():
        scale = np.array(np.abs(weight).max() / 448, "<f4")
        tensors[name], rounded = round_to_fp8(weight / scale)
        tensors[name.removesuffix("weight") + "scale_weight"] = scale
        changed[name] = rounded * scale
    write_twin(folder, twin, changed)
    return save(path, tensors | {"scaled_fp8": np.zeros(0, "u1")})


def rotated(matrix, group):
    four = (1 - 2 * np.eye(4, dtype=np.float32)[::-1]) / 2
    hadamard = four
    while len(hadamard) < group:
        hadamard = np.kron(hadamard, four)
    return (matrix.reshape(-1, group) @ hadamard).reshape(matrix.shape)


def write_convrot(folder, path, twin=None):
    """Rotated int8, in groups of 256 where a row is a multiple of that, and else of 64."""
    tensors, changed = denoiser_tensors(folder), {}
    for name, weight in block_matrices(tensors).items():
        group = 256 if weight.shape[1] % 256 == 0 else 64
        turned = rotated(weight, group)
        scales = np.abs(turned).max(axis=1, keepdims=True) / 127
        description = json.dumps({"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": group})
        tensors[name] = np.rint(turned / scales).astype("i1")
        tensors[f"{name}_scale"] = scales
        tensors[name.removesuffix("weight") + "comfy_quant"] = np.frombuffer(description.encode(), "S1")
        changed[name] = rotated(tensors[name] * scales, group)
    write_twin(folder, twin, changed)
    return save(path, tensors)


def write_gguf(folder, path, twin=None):
    """The blocks' matrices in Q8_0, and the rest in F32."""
    f32, q8_0, string, alignment = 0, 8, 8, 32

    def text(words):
        return struct.pack("<Q", len(words)) + words.encode()

    tensors, changed, data = denoiser_tensors(folder), {}, bytearray()
    matrices = block_matrices(tensors)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 1) + text("general.architecture")
    header += struct.pack("<I", string) + text("lumina2" if is_z_image(folder) else "flux")
    for name, tensor in tensors.items():
        kind = q8_0 if name in matrices else f32
        header += text(name) + struct.pack(f"<I{tensor.ndim}QIQ", tensor.ndim, *tensor.shape[::-1], kind, len(data))
        if name in matrices:
            blocks = matrices[name].reshape(-1, 32)
            scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
            codes, scales = np.rint(blocks / scales).astype("i1"), scales.astype("<f2")
            data += np.hstack([scales.view("i1"), codes]).tobytes()
            changed[name] = (codes * scales.astype(np.float32)).reshape(tensor.shape)
        else:
            data += floats(tensor).tobytes()
        data += bytes(-len(data) % alignment)
    write_twin(folder, twin, changed)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + bytes(-len(header) % alignment) + data)
    return path


def write_kohya_lora(folder, path, twin=None, scale=1.0):
    """For every matrix in the denoiser's blocks, fused ones included. The twin has it merged at `scale`."""
    rank, alpha, random = 4, 2, np.random.RandomState(0)
    tensors, changed = {}, {}
    for name, weight in block_matrices(denoiser_tensors(folder)).items():
        module = "lora_unet_" + name.removesuffix(".weight").replace(".", "_")
        down = (random.standard_normal((rank, weight.shape[1])) * weight.std()).astype("<f2")
        up = (random.standard_normal((weight.shape[0], rank)) / 4).astype("<f2")
        tensors[f"{module}.lora_down.weight"], tensors[f"{module}.lora_up.weight"] = down, up
        tensors[f"{module}.alpha"] = np.array(alpha, "<f2")
        changed[name] = weight + scale * alpha / rank * floats(up) @ floats(down)
    write_twin(folder, twin, changed)
    return save(path, tensors)
