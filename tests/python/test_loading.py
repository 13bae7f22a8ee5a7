"""Loading models, adapters and schedulers, from paths and from the hub."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import single_files
from checkpoints import MINIATURE, read_tensors, write_tensors
from comparing import LEAST_DB, TINY, assert_agree, pixels
from families import CASES
from pictures import assert_near, read_picture
from scripts import CIRCLE, DATA

import tandem
from tandem import StableDiffusionXLPipeline

LORA = DATA / "loras/kohya.safetensors"


def drawn(pipe):
    return pipe(CIRCLE, seed=7, **TINY).images[0].tobytes()


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ({"unet": object()}, ["'unet'"]),
        ({"add_watermarker": True}, ["'add_watermarker'"]),
        ({"token": "x"}, ["'token'", "HF_TOKEN"]),
        ({"controlnet": tandem.ControlNetModel("x")}, ["'controlnet'", "ControlNet pipeline"]),
        ({"vae": "x"}, ["vae", "AutoencoderKL"]),
        ({"vae": tandem.AutoencoderKL.from_pretrained("/none")}, ["vae", "/none"]),
        ({"torch_dtype": "float64"}, ["torch_dtype", "fp16"]),
        ({"device_map": "balanecd"}, ["device_map", "'balanced'"]),
        ({"device_map": {"unet": 5}, "slices": "cpu:2"}, ["device_map", "5"]),
        ({"max_memory": {0: "10 apples"}}, ["max_memory", "apples"]),
        ({"max_memory": {3: "1GiB"}, "slices": "cpu:2"}, ["max_memory", "no device 3"]),
        ({"max_memory": {0: 0, "cpu": "1GiB"}}, ["max_memory", "no card"]),
        ({"device_map": "cuda"}, ["no NVIDIA card"]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_option_is_named_at_once(options, parts):
    with pytest.raises(tandem.InputError) as raised:
        StableDiffusionXLPipeline.from_pretrained("miniature", **options)
    assert [part for part in parts if part not in str(raised.value)] == [], raised.value
    assert "--" not in str(raised.value)


def test_a_relative_path_outlasts_the_working_folder(pipe, tmp_path, monkeypatch):
    monkeypatch.chdir(MINIATURE.parent)
    other = tandem.DiffusionPipeline.from_pretrained(MINIATURE.name)
    monkeypatch.chdir(tmp_path)
    assert drawn(other) == drawn(pipe)
    with pytest.raises(tandem.InputError, match="model"):
        StableDiffusionXLPipeline.from_pretrained(MINIATURE.name)


def test_a_hot_swap_keeps_the_scale_and_disabling_reaches_a_fused_lora(pipe):
    other = StableDiffusionXLPipeline.from_pipe(pipe)
    other.load_lora_weights(LORA, "style")
    other.set_adapters("style", 0.3)
    weak = drawn(other)
    other.load_lora_weights(LORA, "style", hotswap=True)
    assert drawn(other) == weak != drawn(pipe)
    other.fuse_lora()
    other.disable_lora()
    assert drawn(other) == drawn(pipe)


def test_one_preprocessor_serves_every_controlnet(world):
    pipe = world.load("ControlNet", controlnet=[world.controlnet(), world.controlnet()])
    guides = [read_picture(DATA / "python/defaults-0.png").astype("uint8")] * 2
    image = pipe(CIRCLE, image=guides, control_preprocess="canny", **TINY).images[0]
    assert image.info["parameters"].count("Module: canny") == 2


def test_the_miniature_has_subfolders(pipe):
    scheduler = tandem.EulerDiscreteScheduler.from_pretrained("miniature", subfolder="scheduler", local_files_only=True)
    vae = tandem.AutoencoderKL.from_pretrained("miniature", subfolder="vae")
    assert drawn(StableDiffusionXLPipeline.from_pretrained("miniature", scheduler=scheduler, vae=vae)) == drawn(pipe)


def test_a_network_cannot_be_replaced_unnoticed(pipe):
    with pytest.raises(tandem.Unsupported, match="unet"):
        pipe.unet = object()
    with pytest.raises(AttributeError, match="from_config"):
        pipe.scheduler.config.timestep_spacing = "trailing"


def test_a_scheduler_that_cannot_be_followed_is_refused(pipe):
    config = pipe.scheduler.config
    assert isinstance(pipe.scheduler, tandem.EulerDiscreteScheduler)
    assert tandem.EulerDiscreteScheduler.from_pretrained(MINIATURE, subfolder="scheduler").config.steps_offset == 1
    for setting in ({"use_beta_sigmas": True}, {"thresholding": True}, {"solver_order": 1}, {"use_karas": True}):
        with pytest.raises(tandem.InputError, match=str(*setting)):
            tandem.DPMSolverMultistepScheduler.from_config(config, **setting)
    with pytest.raises(tandem.InputError, match="PNDMScheduler"):
        pipe.scheduler = type("PNDMScheduler", (), {})()


def test_a_lora_loaded_and_dropped_ten_times_leaves_nothing(pipe):
    other = StableDiffusionXLPipeline.from_pipe(pipe)
    plain, styled = drawn(other), set()
    for _ in range(10):
        other.load_lora_weights(LORA)
        styled.add(drawn(other))
        other.unload_lora_weights()
        assert drawn(other) == plain
    assert len(styled - {plain}) == 1


def test_loras_switch_and_a_change_that_fails_leaves_no_trace(pipe, tmp_path):
    other = StableDiffusionXLPipeline.from_pipe(pipe)
    other.load_lora_weights(LORA, adapter_name="ink")
    styled = drawn(other)
    (tmp_path / "bad.safetensors").write_text("nothing")
    for change, message in [
        (lambda: other.load_lora_weights(tmp_path / "bad.safetensors"), "bad.safetensors"),
        (lambda: other.load_lora_weights(DATA / "loras"), "weight_name"),
        (lambda: other.load_lora_weights({"key": 0}), "expected a path"),
        (lambda: other.load_lora_weights(LORA, adapter_name="ink"), "taken"),
        (lambda: other.set_adapters("oil"), "oil"),
        (lambda: other.set_adapters("ink", 99), "99"),
        (lambda: other.set_adapters("ink", {"unet": {"down": 1}}), "adapter_weights"),
    ]:
        with pytest.raises(tandem.InputError, match=message):
            change()
    assert (other.get_active_adapters(), drawn(other)) == (["ink"], styled)
    other.set_adapters("ink", {"text_encoder": 0, "text_encoder_2": 0})
    assert drawn(other) not in (styled, drawn(pipe))
    other.disable_lora()
    assert drawn(other) == drawn(pipe)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on the loopback, whose one repository owner/things has the miniature, a LoRA and an IP-Adapter."""
    root, commit = shutil.copytree(MINIATURE, tmp_path / "things"), "a" * 40
    shutil.copy(LORA, root)
    shutil.copytree(DATA / "adapters/ip", root / "ip")

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            files = [{"rfilename": str(file.relative_to(root))} for file in root.rglob("*") if file.is_file()]
            content = json.dumps({"sha": commit, "siblings": files}).encode()
            if "/resolve/" in self.path:
                content = (root / self.path.split("/", 5)[5]).read_bytes()
            self.send_response(200)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("X-Repo-Commit", commit)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return content

        def log_message(self, *_):
            pass

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        yield "owner/things"
        server.shutdown()


def test_all_comes_from_the_hub_and_then_from_its_cache(hub, monkeypatch):
    def draw(source):
        with StableDiffusionXLPipeline.from_pretrained(source) as pipe:
            pipe.load_lora_weights(source)
            pipe.load_ip_adapter(source, subfolder="ip", weight_name="plain.safetensors")
            return pipe(CIRCLE, seed=7, ip_adapter_image=DATA / "features/inputs/photo.png", **TINY).images[0]

    with pytest.raises(tandem.InputError, match="local_files_only"):
        StableDiffusionXLPipeline.from_pretrained(hub, local_files_only=True)
    online = draw(hub)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_agree(draw(hub), online)
    assert_agree(draw(tandem.files.cached_copy(hub)), online)
    assert tandem.files.find_file(f"https://huggingface.co/{hub}/blob/main/ip/plain.safetensors").endswith(
        "plain.safetensors"
    )


def test_a_text_encoder_comes_from_the_hub_with_all_its_shards(hub, tmp_path):
    folder, model = tmp_path / "things/qwen", DATA / "families/z-image-turbo"
    folder.mkdir()
    shutil.copy(model / "text_encoder/config.json", folder)
    tensors = read_tensors(model / "text_encoder/model.safetensors")
    shards = {name: f"model-0000{1 + index % 2}-of-00002.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        write_tensors(folder / shard, {name: tensor for name, tensor in tensors.items() if shards[name] == shard})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    encoder = tandem.Qwen3Model.from_pretrained(hub, subfolder="qwen")
    with tandem.ZImagePipeline.from_pretrained(model, text_encoder=encoder) as pipe:
        arguments = {"width": 80, "height": 112, "num_inference_steps": 3, "guidance_scale": 0, "seed": 1}
        (image,) = pipe(CASES["z-image-odd"].prompt, **arguments).images
    assert_near(pixels(image), CASES["z-image-odd"].reference(), LEAST_DB, "an encoder in shards")


def test_an_interrupt_stops_a_download(hub, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tandem.progress.ProgressBar, "download", interrupt)
    with pytest.raises(KeyboardInterrupt):
        StableDiffusionXLPipeline.from_pretrained(hub)


def test_a_single_file_keeps_diffusers_schedule_at_few_steps(tmp_path):
    write_tensors(tmp_path / "model.safetensors", single_files.random_checkpoint())
    with StableDiffusionXLPipeline.from_single_file(tmp_path / "model.safetensors") as pipe:
        assert "Schedule type: Leading" in pipe("a", **TINY).images[0].info["parameters"]


def test_a_single_file(tmp_path):
    write_tensors(tmp_path / "model.safetensors", single_files.random_checkpoint() | single_files.MARKERS)
    options = single_files.OPTIONS
    width, height = map(int, options["size"].split("x"))
    with StableDiffusionXLPipeline.from_single_file(tmp_path / "model.safetensors") as pipe:
        assert pipe.scheduler.config.prediction_type == "v_prediction"
        numbers = {
            "num_inference_steps": options["steps"],
            "guidance_scale": options["guidance"],
            "seed": options["seed"],
        }
        (image,) = pipe(single_files.PROMPT, width=width, height=height, **numbers).images
    assert_near(pixels(image), read_picture(single_files.FOLDER / "marked.png"), 70, "a single file")
