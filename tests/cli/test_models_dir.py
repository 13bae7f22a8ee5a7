"""`--models-dir` finds everything by name, where other programs keep it, and a model may bring its own defaults."""

import json

import numpy as np
import pytest
from checkpoints import DATA, MINIATURE, write_tensors
from pictures import CASES, QUICK, TINY
from program import CPU
from serving import SMALL, Server

# Each program's folder for each kind of file.
LAYOUTS = {
    "a1111": {
        "checkpoint": "models/Stable-diffusion",
        "vae": "models/VAE",
        "controlnet": "models/ControlNet",
        "embedding": "embeddings",
        "ip-adapter": "extensions/sd-webui-controlnet/models",
        "image-encoder": "extensions/sd-webui-controlnet/annotator/downloads/clip_vision",
    },
    "swarmui": {
        "checkpoint": "Models/Stable-Diffusion",
        "vae": "Models/VAE",
        "controlnet": "Models/controlnet",
        "embedding": "Models/Embeddings",
    },
    "stability-matrix": {
        "checkpoint": "Data/Models/StableDiffusion",
        "controlnet": "Data/Models/ControlNet",
        "embedding": "Data/Models/TextualInversion",
        "ip-adapter": "Data/Models/IpAdaptersXl",
        "image-encoder": "Data/Models/ClipVision",
    },
    "comfyui": {
        "checkpoint": "models/checkpoints",
        "vae": "models/vae",
        "controlnet": "models/controlnet",
        "embedding": "models/embeddings",
        "ip-adapter": "models/ipadapter",
        "image-encoder": "models/clip_vision",
        "instantid": "models/instantid",
    },
}
# For each case, the kind of file that it needs and how it names that.
BY_NAME = {
    "vae": ("vae", {"vae": "turned"}),
    "refiner": ("checkpoint", {"refiner": "zz-refiner"}),
    "controlnet": ("controlnet", {"controlnet": "sdxl/lines"}),
    "embedding": ("embedding", {"embedding": None}),
    "ip": ("ip-adapter", {"ip_adapter": "ip-adapter_likeness"}),
    "instantid": ("instantid", {"instantid": "faces"}),
}


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def install(root, layout, adapters):
    """The ControlNets' folder is itself a link, as when two programs share one."""
    link(root.parent / "other-disk/sdxl/lines", adapters / "controlnet")
    link(root / layout["controlnet"], root.parent / "other-disk")
    for kind, name, target in [
        ("checkpoint", "shapes", MINIATURE),
        ("checkpoint", "zz-refiner", adapters / "refiner"),
        ("vae", "turned", adapters / "vae"),
        ("embedding", "greenwedge.safetensors", adapters / "embeddings/greenwedge.safetensors"),
        ("ip-adapter", "ip-adapter_likeness.safetensors", adapters / "ip/plain.safetensors"),
        ("image-encoder", "vit", adapters / "ip/image_encoder"),
        ("instantid", "faces", adapters / "instantid"),
    ]:
        if kind in layout:
            link(root / layout[kind] / name, target)


@pytest.mark.parametrize(
    ("program", "name"),
    [(program, name) for program in LAYOUTS for name, (kind, _) in BY_NAME.items() if kind in LAYOUTS[program]],
)
def test_found_by_name(tandem, features, adapters, tmp_path, program, name):
    install(tmp_path / program, LAYOUTS[program], adapters)
    case = features[name].but(model="shapes", models_dir=tmp_path / program, **BY_NAME[name][1])
    case.assert_drawn(tandem.draw(case, CPU.single).picture, CPU)


def test_the_first_checkpoint_is_the_default_model(tandem):
    link(tandem.folder / "models/checkpoints/a-shapes", MINIATURE)
    link(tandem.folder / "models/checkpoints/b-second", DATA / "second")
    drawing = tandem.generate(QUICK.prompt, *QUICK.flags(), "--models-dir=models", CPU.single)
    CPU.assert_matches_diffusers(drawing.picture, QUICK)


def test_forges_image_encoder_is_found(tandem, features, adapters):
    link(tandem.folder / "models/ControlNet/ip-adapter_xl.safetensors", adapters / "ip/plain.safetensors")
    link(tandem.folder / "models/ControlNetPreprocessor/CLIP-ViT-bigG", adapters / "ip/image_encoder")
    case = features["ip"].but(models_dir=".", ip_adapter="ip-adapter_xl")
    case.assert_drawn(tandem.draw(case, CPU.single).picture, CPU)


def test_comfyuis_extra_paths_are_followed(tandem):
    link(tandem.folder / "other disk/models/sdxl/shapes", MINIATURE)
    (tandem.folder / "ComfyUI").mkdir()
    text = "# mine\nshared:\n  base_path: ../other disk/\n  checkpoints: |\n    absent\n    models/sdxl\n"
    (tandem.folder / "ComfyUI/extra_model_paths.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    CPU.assert_matches_diffusers(
        tandem.draw(QUICK.but(model="shapes", models_dir="ComfyUI"), CPU.single).picture, QUICK
    )


def test_lists_and_the_default_hold_only_what_can_run(tmp_path, adapters):
    link(tmp_path / "checkpoints/b-refiner", adapters / "refiner")
    link(tmp_path / "checkpoints/c-shapes", MINIATURE)
    link(tmp_path / "loras/ink.safetensors", DATA / "loras/kohya.safetensors")
    link(tmp_path / "checkpoints/a-klein", DATA / "families/klein")
    some = np.zeros((4, 2), "<f2")
    write_tensors(tmp_path / "checkpoints/a-sd3.safetensors", {"joint_blocks.0.x_block.attn.qkv.weight": some})
    write_tensors(tmp_path / "loras/flux.safetensors", {"lora_unet_double_blocks_0_img_attn_qkv.lora_up.weight": some})
    write_tensors(
        tmp_path / "loras/sd3.safetensors", {"lora_unet_joint_blocks_0_x_block_attn_qkv.lora_up.weight": some}
    )
    server = Server(tmp_path, f"--models-dir={tmp_path}")
    server.command.remove("--model=miniature")
    with server:
        models = server.get("/api/v1/models")
        assert (models["default"], models["checkpoints"], models["loras"]) == (
            "c-shapes",
            ["a-klein", "b-refiner", "c-shapes"],
            ["flux", "ink"],
        )
        reasons = {each["name"]: each["reason"] for each in models["unusable"]}
        assert list(reasons) == ["a-sd3", "sd3"]
        assert "Stable Diffusion 3" in reasons["a-sd3"]
        assert "SD 3" in reasons["sd3"]
        assert [each["title"] for each in server.get("/sdapi/v1/sd-models")] == models["checkpoints"]
        assert server.draw(SMALL).shape == (64, 64, 3)


def test_a_misspelt_name_gets_the_right_one(tandem):
    link(tandem.folder / "models/checkpoints/shapes", MINIATURE)
    message = tandem.error(*TINY.but(model="shpaes", models_dir="models").arguments(), CPU.single)
    assert "shpaes" in message
    assert "shapes" in message


def test_an_absent_folder(tandem):
    assert "absent" in tandem.error(*TINY.but(models_dir="absent").arguments(), CPU.single)


def test_a_models_defaults_hold_until_an_option_overrides_them(tandem):
    case = CASES["second-euler"]
    defaults = {name: case.options[name] for name in ("size", "steps", "guidance", "sampler")}
    link(tandem.folder / "models/checkpoints/turbo", DATA / "second")
    (tandem.folder / "models/checkpoints/turbo.tandem.json").write_text(json.dumps(defaults))
    bare = case.but(model="turbo", models_dir="models", **dict.fromkeys(defaults))
    CPU.assert_matches_diffusers(tandem.draw(bare, CPU.single).picture, case)

    # 30 and 7.5 are the program's own defaults, and must still count as given.
    given = {"steps": 30, "guidance": 7.5, "sampler": "euler-a", "size": "64x64"}
    picture = tandem.draw(bare.but(**given), CPU.single).picture
    CPU.assert_plans_agree(picture, tandem.draw(case.but(**given), CPU.single).picture)


@pytest.mark.parametrize(("text", "part"), [('{"steps": 0}', "steps"), ('{"stpes": 4}', "stpes"), ("{", "JSON")])
def test_bad_defaults_are_named(tandem, text, part):
    link(tandem.folder / "turbo", MINIATURE)
    (tandem.folder / "turbo.tandem.json").write_text(text)
    message = tandem.error(*TINY.but(model="./turbo").arguments(), CPU.single)
    assert "turbo.tandem.json" in message
    assert part in message


def test_a_folder_of_pictures_does_not_hide_the_lora_that_it_is_named_after(tandem, models_dir):
    (tandem.folder / "ink").mkdir()
    by_name = tandem.draw(TINY, f"--models-dir={models_dir}", "--lora=ink", CPU.single).picture
    assert (by_name == tandem.draw(TINY, f"--lora={DATA / 'loras/kohya.safetensors'}", CPU.single).picture).all()
