"""The pipelines of FLUX.1, FLUX.2 klein and Z-Image, against diffusers' pictures, timesteps and signatures."""

import dataclasses
import inspect
import json

import family_files
import pytest
from comparing import LEAST_DB, assert_as_diffusers, pixels
from families import CASES
from family_scripts import CLASSES, DEV, FAMILIES, KLEIN, PROMPT, QUICK, SCHNELL, SCRIPTS, Z_IMAGE, FamilyWorld, photo
from pictures import assert_near
from PIL import Image, ImageOps
from scripts import DATA

import tandem

WORLD = FamilyWorld(tandem, tandem.Generator, "float32")
MODELS = [Z_IMAGE, DEV, KLEIN]
# How the names of a model's classes begin, and the steps and guidance that the cases leave out.
USUAL = {Z_IMAGE: ("ZImage", 8, 1), DEV: ("Flux", 28, 3.5), SCHNELL: ("Flux", 4, 1), KLEIN: ("Flux2Klein", 4, 1)}
ODD = {model: CASES[f"{model.removesuffix('-turbo')}-odd"] for model in MODELS}


def recorded(name):
    return json.loads((DATA / f"python/families/{name}.json").read_bytes())


def model_of(case):
    return case.model.rpartition("/")[2]


def arguments_of(case):
    """What diffusers was called with for a case of the command line's."""
    model, options = model_of(case), case.options
    size = tuple(map(int, options["size"].split("x")))
    _, steps, guidance = USUAL[model]
    guidance = options.get("guidance", guidance)
    arguments = {"prompt": case.prompt, "width": size[0], "height": size[1], "seed": options["seed"]}
    arguments |= {"num_inference_steps": options.get("steps", steps), "negative_prompt": options.get("negative")}
    if model == SCHNELL:
        arguments |= {"true_cfg_scale": guidance, "max_sequence_length": 256}
    else:
        arguments["guidance_scale"] = guidance - 1 if model == Z_IMAGE else guidance
    for key, name in [("reference", "image"), ("strength", "strength")]:
        if key in options:
            arguments[name] = options[key]
    for key, name, mode in [("image", "image", "RGB"), ("mask", "mask_image", "L")]:
        if key in options:
            arguments[name] = ImageOps.fit(Image.open(options[key]).convert(mode), size, Image.Resampling.LANCZOS)
    return arguments


def assert_draws(pipe, case, least_db=LEAST_DB):
    output = pipe(**arguments_of(case))
    assert_near(pixels(output.images[0]), case.reference(), least_db, case.name)
    return output


@pytest.mark.parametrize("name", CASES)
def test_a_case_is_diffusers_picture(name):
    case = CASES[name]
    task = "Inpaint" if "mask" in case.options else "Img2Img" if "image" in case.options else ""
    options = {"is_distilled": False} if name.startswith("klein-cfg") else {}
    with WORLD.load(f"{USUAL[model_of(case)][0]}{task}Pipeline", model_of(case), **options) as pipe:
        assert_draws(pipe, case)


@pytest.fixture(scope="module")
def wide_world(tmp_path_factory):
    """The same weights in fp32 files. The CPU keeps a file's type, so in bf16 a merged LoRA would be rounded."""
    models = tmp_path_factory.mktemp("wide")
    for model in USUAL:
        family_files.write_twin(FAMILIES / model, models / model, {})
    return dataclasses.replace(WORLD, models=models)


@pytest.mark.filterwarnings("ignore:each side must be", "ignore:as in diffusers")
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_draws_what_diffusers_draws(wide_world, name):
    assert_as_diffusers(SCRIPTS[name](wide_world), f"families/{name}")


@pytest.mark.parametrize("model", MODELS)
def test_a_callback_gets_diffusers_timesteps(model):
    assert WORLD.timesteps(model) == pytest.approx(recorded("timesteps")[model], rel=1e-6)


def test_a_hires_pass_has_the_timesteps_of_its_own_size():
    seen = []
    arguments = QUICK | {"hires_size": "160x96", "hires_steps": 4, "hires_strength": 0.5, "max_sequence_length": 16}
    WORLD.draw(WORLD.load("FluxPipeline", DEV), callback_on_step_end=lambda *given: seen.append(given[2]), **arguments)
    assert seen[3:] == pytest.approx(recorded("timesteps")[DEV][2:4], rel=1e-6)


@pytest.mark.parametrize("kind", CLASSES)
def test_arguments_have_diffusers_order_and_defaults(kind):
    theirs = recorded("signatures")[kind]
    _, *ours = inspect.signature(getattr(tandem, kind).__call__).parameters.values()
    positional = [each.name for each in ours if each.kind == each.POSITIONAL_OR_KEYWORD]
    assert positional == list(theirs)[: list(theirs).index("num_images_per_prompt")]
    defaults = {each.name: each.default for each in ours if each.name in theirs}
    assert defaults == {name: theirs[name] for name in defaults}

    model = KLEIN if "Klein" in kind else DEV if "Flux" in kind else Z_IMAGE
    given = {"prompt": PROMPT, "image": photo(), "mask_image": photo(), "callback_on_step_end_tensor_inputs": []}
    given |= QUICK | {"max_sequence_length": 8}
    with WORLD.load(kind, model) as pipe:
        assert pipe(**{name: given.get(name, value) for name, value in theirs.items()}).images[0].size == (64, 64)
        assert pipe.plan(width=64, height=64).groups == [[0]]


def test_a_prompt_cut_shorter_is_encoded_again():
    def draw(pipe, tokens):
        return pixels(WORLD.draw(pipe, **QUICK, max_sequence_length=tokens)[0])

    used, fresh = (WORLD.load("ZImagePipeline", Z_IMAGE) for _ in range(2))
    short = draw(used, 8)
    assert (draw(used, 32) == draw(fresh, 32)).all()
    assert (short != draw(fresh, 32)).any()


def test_a_side_that_is_left_out():
    brief = {"num_inference_steps": 1, "max_sequence_length": 8, "guidance_scale": 0}
    edit = WORLD.load("FluxImg2ImgPipeline", DEV)
    with pytest.warns(UserWarning, match="1024x70 becomes 1024x64"):
        assert edit(PROMPT, image=photo(), height=70, **brief).images[0].size == (1024, 64)
    assert WORLD.load("ZImagePipeline", Z_IMAGE)(PROMPT, width=64, **brief).images[0].size == (64, 1024)
    klein = WORLD.load("Flux2KleinPipeline", KLEIN)
    assert klein(photo((100, 70)), PROMPT, 80, **brief).images[0].size == (96, 80)


@pytest.mark.parametrize("model", MODELS)
def test_two_devices_share_an_image_and_the_map_comes_back(model):
    device_map = {"": 0, "text_encoder": 1}
    with tandem.DiffusionPipeline.from_pretrained(FAMILIES / model, slices="cpu:2", device_map=device_map) as pipe:
        assert assert_draws(pipe, ODD[model]).devices == [[0, 1]]
        pipe.reset_device_map()
        device_map = pipe.hf_device_map
    with tandem.DiffusionPipeline.from_pretrained(FAMILIES / model, slices="cpu:2", device_map=device_map) as pipe:
        assert_draws(pipe, ODD[model])


@pytest.mark.parametrize("model", MODELS)
def test_bfloat16_runs_on_the_cpu_and_on_cards_without_it(model):
    with tandem.DiffusionPipeline.from_pretrained(FAMILIES / model, torch_dtype="torch.bfloat16") as pipe:
        pipe.enable_model_cpu_offload()
        pipe.vae.enable_tiling()
        assert_draws(pipe, ODD[model], 35)
    plans = [tandem.plan(FAMILIES / model, hardware="rtx2060", dtype=dtype) for dtype in ("bfloat16", "float16")]
    assert plans[0] == plans[1]


@pytest.mark.parametrize("model", MODELS)
def test_single_files(model, tmp_path):
    """A file of the whole model, and a denoiser whose other parts are named."""
    folder, kind = FAMILIES / model, getattr(tandem, f"{USUAL[model][0]}Pipeline")
    whole = family_files.write_all_in_one(folder, tmp_path / "a/whole/model.safetensors")
    assert_draws(kind.from_single_file(whole, is_distilled=model != DEV), ODD[model])

    denoiser = family_files.write_denoiser(folder, tmp_path / "b/alone/model.safetensors")
    with pytest.raises(tandem.InputError, match="text_encoder= or vae=") as raised:
        kind.from_single_file(denoiser)
    assert "--" not in str(raised.value)
    parts = {"vae": tandem.AutoencoderKL.from_pretrained(folder, subfolder="vae")}
    encoders = [tandem.CLIPTextModel, tandem.T5EncoderModel] if model == DEV else [tandem.Qwen3Model]
    for name, encoder in zip(("text_encoder", "text_encoder_2"), encoders, strict=False):
        parts[name] = encoder.from_pretrained(folder, subfolder=name)
    pipe = tandem.DiffusionPipeline.from_single_file(denoiser, **parts)
    assert type(pipe) is kind
    assert_draws(kind.from_pipe(pipe), ODD[model])


def test_a_class_refuses_a_model_of_another_family(pipe):
    for load, words in [
        (lambda: tandem.StableDiffusionXLPipeline.from_pretrained(FAMILIES / DEV), "of FLUX.1, .* is for SDXL"),
        (lambda: tandem.FluxPipeline.from_pretrained("miniature"), "of SDXL, and FluxPipeline is for FLUX.1"),
        (lambda: tandem.FluxPipeline.from_pretrained(FAMILIES / KLEIN), "of FLUX.2 klein"),
        (lambda: tandem.ZImageInpaintPipeline.from_pipe(pipe), "of SDXL, .* is for Z-Image"),
    ]:
        with pytest.raises(tandem.InputError, match=words):
            load()


def test_a_scheduler_must_suit_the_family(pipe):
    flux = WORLD.load("FluxPipeline", DEV)
    assert isinstance(flux.scheduler, tandem.FlowMatchEulerDiscreteScheduler)
    with pytest.raises(tandem.InputError, match="FlowMatchEulerDiscreteScheduler cannot sample SDXL"):
        pipe.scheduler = flux.scheduler
    with pytest.raises(tandem.InputError, match=r"cannot sample FLUX\.1.*use FlowMatchEulerDiscreteScheduler"):
        tandem.FluxPipeline.from_pipe(flux, scheduler=pipe.scheduler)
    with pytest.raises(tandem.InputError, match="invert_sigmas"):
        tandem.FlowMatchEulerDiscreteScheduler.from_config(flux.scheduler.config, invert_sigmas=True)


def test_what_a_family_cannot_load_is_refused(pipe):
    flux, encoder = WORLD.load("FluxPipeline", DEV), tandem.CLIPTextModel("x")
    flux.load_lora_weights(DATA / "family_loras/flux-dev/peft.safetensors", "ink")
    for change, words in [
        (lambda: tandem.AutoPipelineForText2Image.from_pipe(flux, controlnet=tandem.ControlNetModel("x")), "SDXL"),
        (lambda: tandem.FluxPipeline.from_pipe(flux, transformer=object()), "'transformer'.*from_single_file"),
        (lambda: tandem.FluxPipeline.from_pipe(flux, text_encoder_2=object()), "text_encoder_2.*T5EncoderModel"),
        (lambda: tandem.FluxPipeline.from_pipe(flux, is_distilled="no"), "is_distilled 'no'"),
        (lambda: tandem.StableDiffusionXLPipeline.from_pipe(pipe, text_encoder=encoder), "'text_encoder'"),
        (lambda: setattr(flux, "transformer", object()), "'transformer'"),
        (lambda: flux.load_ip_adapter("x", weight_name="y"), "no IP-Adapter"),
        (lambda: flux.load_textual_inversion("x"), "no textual inversion"),
        (lambda: flux.load_lora_weights(DATA / "loras/kohya.safetensors"), "kohya"),
        (lambda: flux.set_adapters("ink", {"unet": 1}), "'transformer'"),
    ]:
        with pytest.raises(tandem.InputError, match=words):
            change()


@pytest.mark.parametrize(
    ("kind", "model", "arguments", "words"),
    [
        ("Flux", DEV, {"prompt_2": "a cat"}, "'prompt_2'"),
        ("Flux", DEV, {"sigmas": [1.0, 0.5]}, "'sigmas'"),
        ("Flux", DEV, {"clip_skip": 1}, "'clip_skip'.*for SDXL"),
        ("Flux", DEV, {"prompt_embeds": object()}, "'prompt_embeds'.*use prompt"),
        ("Flux", DEV, {"cross_attention_kwargs": {"scale": 1}}, "use joint_attention_kwargs"),
        ("Flux", DEV, {"image": "x.png"}, "'image'.*img2img"),
        ("Flux", DEV, {"max_sequence_length": 513}, "max_sequence_length 513.*512"),
        ("Flux", DEV, {"max_sequence_length": "77"}, "max_sequence_length '77'"),
        ("Flux", DEV, {"guidance_scale": float("nan")}, "guidance_scale nan"),
        ("Flux", DEV, {"true_cfg_scale": None}, "true_cfg_scale None"),
        ("Flux", DEV, {"width": 64.5}, "width 64.5"),
        ("FluxImg2Img", DEV, {}, "image: expected"),
        ("FluxInpaint", DEV, {"padding_mask_crop": 32}, "'padding_mask_crop'"),
        ("ZImage", Z_IMAGE, {"width": 100}, "multiple of 16; try 96x64"),
        ("ZImage", Z_IMAGE, {"guidance_scale": 100}, "guidance_scale plus 1, which is 101"),
        ("ZImage", Z_IMAGE, {"cfg_normalization": True}, "'cfg_normalization'"),
        ("ZImage", Z_IMAGE, {"cfg_truncation": 0.5}, "'cfg_truncation'"),
        ("ZImageImg2Img", Z_IMAGE, {"image": []}, "image is an empty list"),
        ("Flux2Klein", KLEIN, {"image": PROMPT, "prompt": None}, "first argument is image"),
        ("Flux2Klein", KLEIN, {"text_encoder_out_layers": (1, 2, 3)}, "'text_encoder_out_layers'"),
        ("Flux2Klein", KLEIN, {"image": [Image.new("RGB", (64, 64))] * 9}, "image has 9 pictures.*8"),
        ("Flux2Klein", KLEIN, {"image": Image.new("RGB", (64, 32))}, "image is 64x32"),
        ("Flux2KleinInpaint", KLEIN, {"image_reference": [Image.new("RGB", (64, 64))] * 2}, "image_reference has 2"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_argument_is_named(kind, model, arguments, words):
    with pytest.raises(tandem.InputError, match=words):
        WORLD.load(f"{kind}Pipeline", model)(**{"prompt": PROMPT} | QUICK | arguments)
