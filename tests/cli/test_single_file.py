"""A checkpoint in one file, with no config beside it, draws what diffusers draws from that file."""

from dataclasses import replace

import pytest
from checkpoints import MINIATURE, UNET, VAE, read_tensors, write_archive, write_tensors
from pictures import QUICK, TINY, Case, assert_near, read_picture
from program import CPU
from single_files import FOLDER, MARKERS, OPTIONS, PROMPT, random_checkpoint

LEAST_DB = {"cpu": 70, "cuda": 40}
# The reference for each file.
PICTURES = {"plain.safetensors": "plain.png", "plain.ckpt": "plain.png", "marked.safetensors": "marked.png"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    tensors = random_checkpoint()
    write_tensors(folder / "plain.safetensors", tensors)
    write_tensors(folder / "marked.safetensors", tensors | MARKERS)
    write_archive(folder / "plain.ckpt", {"state_dict": tensors})
    return folder


@pytest.mark.parametrize("placement", ["alone", "sharded", "streamed"])
@pytest.mark.parametrize("name", PICTURES)
def test_single_file_matches_diffusers(tandem, processor, files, name, placement):
    case = Case(name, files / name, PROMPT, OPTIONS).but(schedule="leading" if name.startswith("plain") else None)
    options = [processor.slices(2), "--mode=shard"] if placement == "sharded" else [processor.slices(1)]
    if placement == "streamed":
        options.append(f"--max-memory={tandem.minimum_bytes(case, *options)}")
    drawing = tandem.draw(case, *options)
    assert drawing.groups == [[0, 1] if placement == "sharded" else [0]]
    assert (sum(drawing.by_device("streamed_bytes_per_step")) > 0) == (placement == "streamed")
    assert_near(drawing.picture, read_picture(FOLDER / PICTURES[name]), LEAST_DB[processor.kind], name)


@pytest.mark.parametrize("marker", MARKERS)
def test_one_marker_without_the_other_draws_another_picture(tandem, files, tmp_path, marker):
    write_tensors(tmp_path / "half.safetensors", read_tensors(files / "plain.safetensors") | {marker: MARKERS[marker]})
    case = Case(marker, tmp_path / "half.safetensors", PROMPT, OPTIONS)
    picture = tandem.draw(case.but(schedule="leading" if marker == "v_pred" else None), CPU.single).picture
    for other in ("plain.png", "marked.png"):
        with pytest.raises(AssertionError):
            assert_near(picture, read_picture(FOLDER / other), 30, other)


def test_folder_of_pytorch_archives(tandem, model):
    for file in sorted(model.glob("*/*.safetensors")):
        stem = "pytorch_model" if file.name.startswith("model") else "diffusion_pytorch_model"
        write_archive(file.with_name(f"{stem}.bin"), {"state_dict": read_tensors(file)})
        file.unlink()
    CPU.assert_matches_diffusers(tandem.draw(QUICK.but(model=model), CPU.single).picture, QUICK)


@pytest.mark.parametrize(("file", "kind"), [(UNET, "a bare UNet"), (VAE, "an SDXL VAE")], ids=["unet", "vae"])
def test_part_of_a_model_is_named(tandem, file, kind):
    assert f"{file} is {kind}" in tandem.error(*replace(TINY, model=MINIATURE / file).arguments(), CPU.single)
