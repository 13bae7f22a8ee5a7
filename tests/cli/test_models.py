"""Checkpoints as people have them: the awkward ones draw the right picture, and the broken ones are named."""

import json
import re

import numpy as np
import pytest
from checkpoints import DATA, UNET, VAE, edit_config, read_tensors, write_tensors
from pictures import QUICK, TINY
from program import CPU, FAILED

SHARDS = [f"diffusion_pytorch_model.fp16-0000{number}-of-00002.safetensors" for number in (1, 2)]
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 6112888\n".encode()


@pytest.fixture
def overflowing_model(model):
    """The decoder's residual stream is a million times larger, and its function the same but for GroupNorm's epsilon.

    Whatever writes to the stream is scaled, and so is the bias of a layer that maps the stream to itself. All else
    reads it through a GroupNorm, which undoes the scale.
    """
    scaled = re.compile(
        r"decoder\.(conv_in\..*|.*\.(conv2|to_out\.0)\..*|.*\.(conv_shortcut|upsamplers\.0\.conv)\.bias)"
    )
    tensors = {
        name: tensor.astype(np.float32) * (2**20 if scaled.fullmatch(name) else 1)
        for name, tensor in read_tensors(model / VAE).items()
    }
    assert np.abs(tensors["decoder.conv_in.bias"]).max() > np.finfo(np.float16).max
    (model / VAE).unlink()
    write_tensors(model / VAE.replace(".fp16", ""), tensors)
    return model


@pytest.fixture
def sharded_model(model):
    tensors = read_tensors(model / UNET)
    (model / UNET).unlink()
    shard_of = {name: SHARDS[i % 2] for i, name in enumerate(tensors)}
    for shard in SHARDS:
        write_tensors(model / "unet" / shard, {name: tensors[name] for name in tensors if shard_of[name] == shard})
    (model / "unet/diffusion_pytorch_model.safetensors.index.fp16.json").write_text(
        json.dumps({"weight_map": shard_of})
    )
    return model


def error_for(tandem, model):
    return tandem.error(*TINY.but(model=model).arguments(), CPU.single)


def test_vae_that_overflows_fp16(tandem, processor, overflowing_model):
    picture = tandem.draw(QUICK.but(model=overflowing_model), processor.single).picture
    processor.assert_matches_diffusers(picture, QUICK)


def test_vae_that_overflows_fp16_without_bf16(tandem, gpu, overflowing_model):
    turing = tandem.with_environment(TANDEM_CUDA_AS="75")
    gpu.assert_matches_diffusers(turing.draw(QUICK.but(model=overflowing_model), gpu.single).picture, QUICK)


@pytest.mark.parametrize(
    ("file", "name"), [(UNET, "mid_block.resnets.0.conv1.weight"), (VAE, "decoder.conv_in.weight")], ids=["unet", "vae"]
)
def test_nan_weight_is_an_error_and_not_a_black_image(tandem, processor, model, file, name):
    tensors = read_tensors(model / file)
    tensors[name].flat[0] = np.nan
    write_tensors(model / file, tensors)
    assert "not finite" in tandem.error(*TINY.but(model=model).arguments(), processor.single, status=FAILED)


def test_absent_variant_falls_back_and_says_so(tandem, model):
    plain = [file.rename(str(file).replace(".fp16.s", ".s")) for file in sorted(model.glob("*/*.safetensors"))]
    drawing = tandem.draw(QUICK.but(model=model), CPU.single, "--variant=fp16")
    assert len(plain) == 4
    for file in plain:
        assert str(file.relative_to(model)) in drawing.log
    CPU.assert_matches_diffusers(drawing.picture, QUICK)


def test_unet_in_two_shards(tandem, sharded_model):
    CPU.assert_matches_diffusers(tandem.draw(QUICK.but(model=sharded_model), CPU.single).picture, QUICK)


@pytest.mark.parametrize("shard", SHARDS, ids=["first", "second"])
def test_missing_shard_is_named(tandem, sharded_model, shard):
    (sharded_model / "unet" / shard).unlink()
    assert shard in error_for(tandem, sharded_model)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        pytest.param(lambda content: content[:-1], "truncated", id="last-byte-lost"),
        pytest.param(lambda content: content[:100], "truncated", id="cut-in-header"),
        pytest.param(lambda _: b"", "empty", id="empty"),
        pytest.param(lambda _: (DATA / "pictures/default.png").read_bytes(), "not a safetensors", id="picture"),
        pytest.param(lambda _: LFS_POINTER, "LFS", id="lfs-pointer"),
    ],
)
def test_damaged_file_is_named(tandem, model, damage, cause):
    (model / UNET).write_bytes(damage((model / UNET).read_bytes()))
    message = error_for(tandem, model)
    assert UNET in message
    assert cause in message.replace(str(model), "")


def test_another_components_file_is_named(tandem, model):
    (model / UNET).write_bytes((model / VAE).read_bytes())
    assert re.search(r"\bunet\b", error_for(tandem, model))


def test_tensor_of_the_wrong_shape_is_named(tandem, model):
    tensors = read_tensors(model / UNET)
    tensors["conv_out.bias"] = np.zeros(37, np.float16)
    write_tensors(model / UNET, tensors)
    assert re.search(r"conv_out\.bias.*\b37\b", error_for(tandem, model))


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("model_index.json", "_class_name", "StableDiffusion3Pipeline"),
        ("unet/config.json", "act_fn", "mish"),
        ("unet/config.json", "dual_cross_attention", True),
        ("unet/config.json", "time_cond_proj_dim", 256),
        ("vae/config.json", "act_fn", "relu"),
        ("vae/config.json", "shift_factor", 0.25),
        ("text_encoder/config.json", "hidden_act", "relu"),
        ("text_encoder_2/config.json", "max_position_embeddings", 248),
        ("scheduler/scheduler_config.json", "prediction_type", "flow_prediction"),
        ("scheduler/scheduler_config.json", "beta_schedule", "sigmoid"),
    ],
)
def test_unsupported_config_value_is_named(tandem, model, file, key, value):
    edit_config(model / file, {key: value})
    message = error_for(tandem, model)
    for part in (file, key, json.dumps(value).strip('"')):
        assert part in message
