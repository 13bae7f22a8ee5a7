"""LoRAs draw what diffusers draws under every placement, and leave nothing behind."""

import json
import shutil

import numpy as np
import pytest
from checkpoints import DATA, read_tensors, write_tensors
from features import MOST_DB_WITHOUT
from pictures import QUICK, TINY, assert_near, decibels, read_picture

LORAS = DATA / "loras"
USES = json.loads((LORAS / "cases.json").read_bytes())
DRAWN = sorted(path.stem for path in LORAS.glob("*.png"))
PLACED = ["several", "lokr", "dora-inputs"]
LEAST_DB = {"cpu": 60, "cuda": 40}


def loras(name):
    return [f"{LORAS / file}:{scale}" for file, scale, _ in USES[name]] if name else []


def options(name):
    return [f"--lora={lora}" for lora in loras(name)]


def assert_drawn(picture, processor, name):
    if not name:
        return processor.assert_matches_diffusers(picture, QUICK)
    expected = read_picture(LORAS / f"{name}.png")
    assert decibels(expected, QUICK.reference()) < MOST_DB_WITHOUT
    assert_near(picture, expected, LEAST_DB[processor.kind], f"{name} on {processor.kind}, from diffusers")


def draw_in_turn(tandem, names, *placement):
    lines = [json.dumps({"prompt": QUICK.prompt, "lora": loras(name)} | QUICK.options) for name in names]
    (tandem.folder / "prompts.jsonl").write_text("\n".join(lines))
    return tandem.generate("--prompts=prompts.jsonl", "--model=miniature", *placement)


@pytest.mark.parametrize("name", DRAWN)
def test_alone(tandem, processor, name):
    drawing = tandem.draw(QUICK, *options(name), processor.single)
    assert "warning" not in drawing.log
    assert_drawn(drawing.picture, processor, name)


@pytest.mark.parametrize("name", PLACED)
def test_sharded(tandem, processor, name):
    drawing = tandem.draw(QUICK, *options(name), processor.slices(2), "--mode=shard")
    assert drawing.groups == [[0, 1]]
    assert_drawn(drawing.picture, processor, name)


@pytest.mark.parametrize("name", PLACED)
def test_streamed(tandem, processor, name):
    device = processor.slices(1)
    drawing = tandem.draw(QUICK, *options(name), device, f"--max-memory={tandem.minimum_bytes(QUICK, device)}")
    assert all(drawing.by_device("streamed_bytes_per_step"))
    assert_drawn(drawing.picture, processor, name)


def test_named_in_the_prompt(tandem, processor, tmp_path):
    (tmp_path / "models/Lora").mkdir(parents=True)
    shutil.copyfile(LORAS / "kohya.safetensors", tmp_path / "models/Lora/ink.safetensors")
    prompt, *rest = QUICK.arguments()
    drawing = tandem.generate(f"{prompt} <lora:ink:0.8>", *rest, "--models-dir", tmp_path / "models", processor.single)
    assert_drawn(drawing.picture, processor, "kohya")


@pytest.mark.parametrize("storage", [0, "cpu", "disk"])
def test_loaded_and_dropped_ten_times(tandem, processor, storage):
    names = [None] + ["kohya", None] * 10
    pictures = draw_in_turn(tandem, names, processor.slices(1), "--device-map", json.dumps({"": storage})).pictures
    assert len(pictures) == len(names)
    for index, picture in enumerate(pictures):
        assert np.array_equal(picture, pictures[index % 2])
    assert_drawn(pictures[0], processor, None)
    assert_drawn(pictures[1], processor, "kohya")


@pytest.mark.parametrize("placement", ["replicas", "streaming-replicas", "shards"])
def test_queued_images_keep_their_own_loras(tandem, processor, placement):
    extra = ["--mode=shard"] if placement == "shards" else ["--mode=replicate", "--balance=round-robin"]
    if placement == "streaming-replicas":
        extra.append(f"--max-memory={tandem.minimum_bytes(QUICK, processor.slices(1))}")
    names = ["kohya", "loha", None, "several", "loha", "kohya", "peft-dora", None]
    drawing = draw_in_turn(tandem, names, processor.slices(2), *extra)
    assert {device for group in drawing.groups for device in group} == {0, 1}
    for picture, name in zip(drawing.pictures, names, strict=True):
        assert_drawn(picture, processor, name)


def test_a_key_that_matches_nothing_is_reported(tandem):
    stray = {"lora_te1_nowhere.lora_up.weight": np.zeros((4, 2), "<f2")}
    write_tensors(tandem.folder / "ink.safetensors", read_tensors(LORAS / "kohya.safetensors") | stray)
    log = tandem.draw(TINY, "--lora=ink.safetensors", "--count=2", "--devices=cpu").log
    assert log.count("lora_te1_nowhere") == 1


def test_a_lora_that_fits_only_a_part_of_the_unet_is_refused(tandem):
    stray = {"lora_unet_nowhere.lora_up.weight": np.zeros((4, 2), "<f2")}
    write_tensors(tandem.folder / "ink.safetensors", read_tensors(LORAS / "kohya.safetensors") | stray)
    assert "lora_unet_nowhere" in tandem.error(*TINY.arguments(), "--lora=ink.safetensors", "--devices=cpu")


def test_named_as_its_trainer_called_it(tandem, processor):
    (tandem.folder / "Lora").mkdir()
    tensors = read_tensors(LORAS / "kohya.safetensors")
    write_tensors(tandem.folder / "Lora/download-3.safetensors", tensors, {"ss_output_name": "ink_v2"})
    prompt, *rest = QUICK.arguments()
    drawing = tandem.generate(f"{prompt} <lora:ink_v2:0.8>", *rest, "--models-dir=.", processor.single)
    assert_drawn(drawing.picture, processor, "kohya")


def test_a_lora_of_another_family_is_refused(tandem):
    flux = {"lora_unet_double_blocks_0_img_attn_qkv.lora_up.weight": np.zeros((4, 2), "<f2")}
    write_tensors(tandem.folder / "flux.safetensors", flux)
    assert "flux.safetensors: it is a LoRA for Flux" in tandem.error(*TINY.arguments(), "--lora=flux.safetensors")
