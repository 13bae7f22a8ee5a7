"""A call's arguments, its seeds, its callback and its output."""

import json
import pickle

import numpy as np
import pytest
from comparing import ENDLESS, TINY, assert_agree, pixels
from features import FACES, INPUTS, read_features
from PIL import Image, ImageOps
from program import CPU
from scripts import CIRCLE, DATA, SQUARE, picture

import tandem
from tandem.arguments import CallOptions
from tandem.lib import _native
from tandem.names import FIELDS
from tandem.request import OWN_ARGUMENTS


def test_every_field_of_a_request_has_a_typed_argument():
    assert FIELDS.keys() <= _native.takes_a_file.keys()
    assert OWN_ARGUMENTS.keys() <= CallOptions.__annotations__.keys()


def test_seeds_count_up_through_a_call(pipe):
    output = pipe([CIRCLE, SQUARE], num_images_per_prompt=2, seed=7, **TINY)
    assert output.seeds == [7, 8, 9, 10]
    assert_agree(output.images[2], pipe(SQUARE, generator=tandem.Generator().manual_seed(9), **TINY).images[0])
    assert "Seed: 9" in output.images[2].info["parameters"]


def test_a_generator_moves_on_and_no_seed_is_random(pipe):
    generator = tandem.Generator().manual_seed(7)
    assert [pipe(CIRCLE, generator=generator, **TINY).seeds for _ in range(2)] == [[7], [8]]
    assert generator.initial_seed() == 7
    assert len({pipe(CIRCLE, **TINY).seeds[0] for _ in range(3)}) > 1


def test_a_cuda_generator_gives_philox(pipe):
    philox = pipe(CIRCLE, generator=tandem.Generator("cuda").manual_seed(7), **TINY).images
    assert philox[0].tobytes() == pipe(CIRCLE, seed=7, rng="cuda", **TINY).images[0].tobytes()
    assert philox[0].tobytes() != pipe(CIRCLE, seed=7, **TINY).images[0].tobytes()


def test_outputs(pipe):
    output = pipe(CIRCLE, seed=7, **TINY)
    assert output[0] is output["images"] is output.images
    (array,) = pipe(CIRCLE, seed=7, output_type="np", return_dict=False, **TINY)
    assert (array.shape, array.dtype) == ((1, 64, 64, 3), np.float32)
    np.testing.assert_array_equal(np.round(array[0] * 255), pixels(output.images[0]))


def test_diffusers_defaults_pass_and_its_switches_change_nothing(world, pipe):
    other = world.load(use_safetensors=True, low_cpu_mem_usage=True, safety_checker=None)
    other.enable_xformers_memory_efficient_attention()
    other.enable_attention_slicing("max")
    other.enable_model_cpu_offload()
    other.enable_vae_tiling()
    other.vae.enable_slicing()
    neutral = {"eta": 0.0, "latents": None, "prompt_2": None, "crops_coords_top_left": (0, 0)}
    neutral |= {"negative_crops_coords_top_left": [0, 0], "output_type": None}
    assert_agree(other(CIRCLE, seed=7, **neutral, **TINY).images[0], pipe(CIRCLE, seed=7, **TINY).images[0])


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        ({"prompt_2": "a cat"}, ["'prompt_2'"]),
        ({"latents": np.zeros((1, 4, 8, 8))}, ["'latents'"]),
        ({"eta": 0.5}, ["'eta'"]),
        ({"denoising_end": 0.8}, ["'denoising_end'", "refiner="]),
        ({"negative_promt": "x"}, ["'negative_promt'", "'negative_prompt'"]),
        ({"steps": 3}, ["'steps'", "num_inference_steps"]),
        ({"image": "x.png"}, ["'image'", "img2img"]),
        ({"output_type": "latent"}, ["output_type", "latent"]),
        ({"cross_attention_kwargs": {"ip_adapter_masks": 1}}, ["ip_adapter_masks"]),
        ({"callback_on_step_end_tensor_inputs": ["latents"]}, ["callback_on_step_end_tensor_inputs", "latents"]),
        ({"num_inference_steps": 0}, ["num_inference_steps 0", "1000"]),
        ({"guidance_scale": float("nan")}, ["guidance_scale nan"]),
        ({"width": 1001}, ["width", "multiple of 8", "1000x64"]),
        ({"guidance_scale": None}, ["guidance_scale None"]),
        ({"clip_skip": "1"}, ["clip_skip '1'"]),
        ({"height": 0}, ["height"]),
        ({"clip_skip": -1}, ["clip_skip -1"]),
        ({"clip_skip": 11}, ["clip_skip 11"]),
        ({"clip_skip": 9}, ["clip_skip 9", "layers"]),
        ({"sampler": "lms"}, ["sampler", "euler-a"]),
        ({"hires_steps": 3}, ["hires_steps", "hires_scale"]),
        ({"seed": 1, "generator": tandem.Generator()}, ["seed and generator"]),
        ({"generator": 7}, ["generator 7", "seed="]),
        ({"generator": [tandem.Generator()] * 2}, ["generator has 2"]),
        ({"prompt": None}, ["prompt None"]),
        ({"prompt": []}, ["prompt []"]),
        ({"prompt": "\ud800"}, ["prompt", "UTF-8"]),
        ({"prompt": "a" * 20_000}, ["prompt", "16"]),
        ({"prompt": ["a"] * 2, "num_images_per_prompt": 10_000}, ["20000 images"]),
        ({"negative_prompt": ["a", "b"]}, ["negative_prompt has 2"]),
        ({"ip_adapter_image": Image.new("RGB", (8, 8))}, ["load_ip_adapter"]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_argument_is_named(pipe, arguments, parts):
    with pytest.raises(ValueError) as raised:
        pipe(**{"prompt": CIRCLE} | TINY | arguments)
    assert isinstance(raised.value, tandem.InputError)
    assert [part for part in parts if part not in str(raised.value)] == [], raised.value
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_callback_gets_each_step_with_diffusers_timestep(world, pipe):
    seen = []
    world.draw(pipe, num_inference_steps=6, callback_on_step_end=lambda *given: seen.append(given))
    expected = json.loads((DATA / "python/timesteps.json").read_bytes())
    assert seen == [(pipe, step, timestep, {}) for step, timestep in enumerate(expected)]


@pytest.mark.parametrize(
    ("arguments", "steps"),
    [({"num_images_per_prompt": 3}, 5), ({"hires_scale": 1.5, "hires_strength": 0.4}, 7), ({"sampler": "dpm++sde"}, 5)],
)
def test_a_callback_counts_the_steps_of_the_call(pipe, arguments, steps):
    seen = []
    pipe(CIRCLE, **TINY | arguments | {"num_inference_steps": 5}, callback_on_step_end=lambda _, i, *__: seen.append(i))
    assert seen == list(range(steps))


def test_a_callback_may_have_previews(world, pipe):
    seen = []
    options = {"callback_on_step_end_tensor_inputs": ["preview"], "num_inference_steps": 6}
    world.draw(pipe, **options, callback_on_step_end=lambda *given: seen.extend(given[3]["preview"]))
    assert [preview.size for preview in seen] == [(24, 20)] * 6


def stop(pipe, *_):
    pipe._interrupt = True


@pytest.mark.parametrize(
    ("callback", "error", "message"),
    [
        (stop, tandem.Cancelled, "cancelled"),
        (lambda *_: 1 / 0, ZeroDivisionError, "zero"),
        (lambda *given: given[3]["latents"], tandem.Unsupported, "latents"),
        (lambda *_: {"prompt_embeds": 0}, tandem.Unsupported, "prompt_embeds"),
    ],
)
def test_a_callback_ends_its_call_and_no_other(pipe, callback, error, message):
    with pytest.raises(error, match=message):
        pipe(CIRCLE, **ENDLESS | {"num_images_per_prompt": 1}, callback_on_step_end=callback)
    assert pipe(CIRCLE, **TINY).images[0].size == (64, 64)


def test_pictures_come_as_images_arrays_or_paths(pipe, tmp_path):
    edit = tandem.StableDiffusionXLImg2ImgPipeline.from_pipe(pipe)
    photo = picture("photo", (96, 64)).convert("RGB")
    photo.save(tmp_path / "photo.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.png", exif=exif)
    forms = [photo, np.asarray(photo), np.asarray(photo) / 255, tmp_path / "photo.png", tmp_path / "sideways.png"]
    forms += [Image.open(tmp_path / "sideways.png"), photo.convert("RGBA")]
    drawn = [edit(CIRCLE, image=form, seed=7, num_inference_steps=4).images[0] for form in forms]
    assert {(image.size, image.tobytes()) for image in drawn} == {((96, 64), drawn[0].tobytes())}
    assert tandem.make_image_grid(drawn[:6], 2, 3).size == (288, 128)
    for bad, message in [("none.png", "none.png"), (np.ones((3, 64, 64)), "shape"), (np.full((64, 64), 2.0), "0 to 1")]:
        with pytest.raises(tandem.InputError, match=message):
            edit(CIRCLE, image=bad)


def test_load_image_drops_alpha_as_diffusers_does():
    layer = Image.new("RGBA", (8, 8))
    layer.paste("white", (2, 2, 6, 6))
    loaded = tandem.load_image(layer)
    assert [loaded.getpixel(point) for point in ((0, 0), (3, 3))] == [(0, 0, 0), (255, 255, 255)]


def test_the_output_has_the_warnings(pipe):
    assert pipe(CIRCLE, **TINY).warnings == []
    (warning,) = pipe(CIRCLE, negative_prompt="red", **TINY | {"guidance_scale": 1}).warnings
    assert "negative prompt has no effect" in warning


def test_a_large_photo_gets_the_models_area(pipe):
    edit = tandem.StableDiffusionXLImg2ImgPipeline.from_pipe(pipe)
    with pytest.warns(UserWarning, match="width and height"):
        (image,) = edit(CIRCLE, image=Image.new("RGB", (4000, 3000)), num_inference_steps=4).images
    assert image.size == (296, 216)


def test_the_features_that_diffusers_cannot_load_by_itself(world, pipe):
    features, usual = read_features(world.adapters), {"num_inference_steps": 6, "guidance_scale": 7.5}

    def check(name, pipeline, **arguments):
        case = features[name]
        width, height = map(int, case.options["size"].split("x"))
        output = pipeline(case.prompt, seed=case.options["seed"], width=width, height=height, **usual, **arguments)
        case.assert_drawn(pixels(output.images[0]), CPU)

    check("refiner", pipe, refiner=world.adapters / "refiner")
    check("weights", pipe, literal=False)

    union = tandem.ControlNetUnionModel.from_pretrained(world.adapters / "union")
    sketch = ImageOps.fit(Image.open(INPUTS / "sketch.png").convert("RGB"), (192, 160), Image.Resampling.LANCZOS)
    controlled = tandem.StableDiffusionXLControlNetUnionPipeline.from_pipe(pipe, controlnet=union)
    check("union", controlled, control_image=[sketch], control_mode=[1], controlnet_conditioning_scale=0.6)

    inverted = tandem.StableDiffusionXLPipeline.from_pipe(pipe)
    inverted.load_textual_inversion(world.adapters / "embeddings/greenwedge.safetensors")
    check("embedding", inverted)

    identity = tandem.ControlNetModel.from_pretrained(world.adapters / "instantid", subfolder="ControlNetModel")
    portrait = tandem.StableDiffusionXLInstantIDPipeline.from_pipe(pipe, controlnet=identity)
    portrait.load_ip_adapter_instantid(world.adapters / "instantid/ip-adapter.bin", scale=0.8)
    check("instantid-photo", portrait, face=Image.open(FACES / "portrait.png"), controlnet_conditioning_scale=0.8)


def test_a_face_is_insightfaces_and_a_photo_without_one_is_named(world):
    face = tandem.find_face(FACES / "portrait.png", world.adapters / "instantid")
    np.testing.assert_allclose(face["kps"], json.loads((FACES / "portrait.json").read_bytes())["keypoints"], atol=0.1)
    assert face["embedding"].shape == (512,)
    with pytest.raises(tandem.InputError, match=r"nobody\.png: no face"):
        tandem.find_face(FACES / "nobody.png", world.adapters / "instantid")


def test_later_passes_are_arguments_too(pipe):
    small = pipe(CIRCLE, seed=7, **TINY).images[0]
    large = pipe(CIRCLE, seed=7, upscale=2, **TINY).images[0]
    assert_agree(large, small.resize((2 * small.width, 2 * small.height), Image.Resampling.LANCZOS))
    assert pipe(CIRCLE, seed=7, upscale=1.5, redraw=0.5, tile_size=64, **TINY).images[0].width == 1.5 * small.width
