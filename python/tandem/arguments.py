"""From the arguments of a call to the engine's requests: one for each prompt, or for each generator of a list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
from PIL import Image

from tandem.adapters import Adapters
from tandem.errors import InputError, Unsupported
from tandem.generator import take_seed
from tandem.images import Picture, Pictures, as_picture, batch_of, choose_size, encoded, is_a_photo
from tandem.lib import _native
from tandem.names import USUAL_CLIP_SKIP
from tandem.request import OWN_ARGUMENTS, Request
from tandem.unsupported import refuse_others
from tandem.values import StrPath, as_list, listed


class CommonOptions(TypedDict, total=False):
    """What every pipeline's call takes."""

    num_images_per_prompt: int | None
    generator: object
    guidance_rescale: float
    callback_on_step_end: Callable[[Any, int, float, dict[str, Any]], object] | None
    callback_on_step_end_tensor_inputs: Sequence[Literal["preview"]] | None
    output_type: Literal["pil", "np"]
    return_dict: bool
    # Tandem's own, as on the command line.
    seed: int | None
    rng: str | None
    sampler: str | None
    schedule: str | None
    literal: bool
    conventions: str | None
    hires_size: str | None
    hires_scale: float | None
    hires_steps: int | None
    hires_strength: float | None
    hires_upscaler: StrPath | None
    variation_strength: float | None
    variation_seed: int | None
    detailer: bool
    detailer_strength: float | None
    detailer_prompt: str | None
    detailer_negative: str | None
    detailer_steps: int | None
    detailer_confidence: float | None
    detailer_faces: int | None
    detailer_dilation: int | None
    detailer_blur: int | None
    detailer_padding: int | None
    upscale: float | None
    upscaler: StrPath | None
    redraw: float | None
    tile_size: int | None
    tile_overlap: int | None


class CallOptions(CommonOptions, total=False):
    """What SDXL's take. The other families' arguments are turned into these."""

    negative_prompt: str | Sequence[str] | None
    height: int | None
    width: int | None
    clip_skip: int | None
    ip_adapter_image: Pictures | None
    cross_attention_kwargs: Mapping[str, float] | None
    # Tandem's own.
    prediction: str | None
    refiner: StrPath | None
    refiner_start: float | None
    control_preprocess: str | Sequence[str] | None
    control_resolution: int | Sequence[int] | None
    face: Picture | None
    pose: Picture | None


@dataclass(frozen=True)
class Input:
    """A picture of the output's size: one for all the prompts, or one for each."""

    field: str
    argument: str
    value: object
    index: int = 0


def requests_for(
    request: Request,
    prompt: object,
    inputs: Sequence[Input],
    options: CallOptions,
    adapters: Adapters,
    usual_side: int,
    takes_the_inputs_size: bool,
) -> list[Request]:
    """`request` has what the pipeline and its kind of call decide."""
    known = {*CallOptions.__annotations__, *OWN_ARGUMENTS, "num_inference_steps", "guidance_scale"}
    refuse_others(options, known)
    set_common(request, options, adapters, sum(each.field == "control-image" for each in inputs))

    prompts = texts_of(prompt, "prompt")
    negative = options.get("negative_prompt")
    negatives = [None] if negative is None else texts_of(negative, "negative_prompt")
    pictures = [
        [as_picture(one, each.argument, each.field == "mask") for one in batch_of(each.value)] for each in inputs
    ]
    first = pictures[0][0] if pictures and pictures[0] else None
    if first and not takes_the_inputs_size and not is_a_photo(first.size, usual_side):
        first = None
    size = choose_size(options.get("width"), options.get("height"), first, usual_side)
    if inputs or options.get("width") is not None or options.get("height") is not None:
        request.set("size", f"{size[0]}x{size[1]}")

    requests = [request.copy() for _ in prompts]
    for each, text, other in zip(requests, prompts, for_prompts(negatives, prompts, "negative_prompt"), strict=True):
        set_prompts(each, text, other, adapters)
    for given, own in zip(inputs, pictures, strict=True):
        contents = for_prompts([encoded(picture, size) for picture in own], prompts, given.argument)
        for each, content in zip(requests, contents, strict=True):
            each.attach(given.field, content, given.index, given.argument)
    return seeded(requests, options)


def for_prompts(values: list[Any], prompts: Sequence[str], argument: str) -> list[Any]:
    return listed(values[0] if len(values) == 1 else values, len(prompts), argument)


def texts_of(value: object, argument: str) -> list[str]:
    texts: list[Any] = as_list(value)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{argument} {value!r:.60}: expected a string, or a list of them")
    return texts


def set_common(request: Request, options: CallOptions, adapters: Adapters, controlnets: int) -> None:
    request.native.as_diffusers = True
    request.set("literal", True)  # diffusers' prompts have no syntax.
    request.set("count", options.get("num_images_per_prompt"))
    request.set("guidance-rescale", options.get("guidance_rescale"))
    if skip := options.get("clip_skip"):
        # diffusers counts from SDXL's usual layer, and skips nothing in the negative prompt.
        try:
            request.set("clip-skip", skip + USUAL_CLIP_SKIP if skip > 0 else skip)
        except (InputError, TypeError):
            raise InputError(f"clip_skip {skip!r}: expected a whole number below a text encoder's layers") from None

    attention = dict(options.get("cross_attention_kwargs") or {})
    scale = attention.pop("scale", None)
    adapters.add_to(request, 1 if scale is None else scale)
    refuse_others(attention)
    shown = options.get("ip_adapter_image")
    if shown is not None and not adapters.image_prompts:
        raise InputError("ip_adapter_image is given, but no IP-Adapter is loaded; call load_ip_adapter first")
    for index, picture in enumerate(
        [] if shown is None else listed(shown, len(adapters.image_prompts), "ip_adapter_image")
    ):
        request.attach("ip-image", encoded(as_picture(picture, "ip_adapter_image")), index)

    for name, field in OWN_ARGUMENTS.items():
        value = options.get(name)
        if _native.takes_a_file[field] and isinstance(value, Image.Image | np.ndarray):
            request.attach(field, encoded(as_picture(value, name)))
        elif field == "control-preprocess" and controlnets:
            for index, each in enumerate(listed(value, controlnets, name)):
                request.set(field, each, index)
        else:
            request.set(field, value)


def set_prompts(request: Request, prompt: str, negative: str | None, adapters: Adapters) -> None:
    request.set("prompt", prompt)
    request.set("negative", negative)
    text = f"{prompt}\n{negative or ''}".lower()
    mentioned = [(word, file) for word, file in adapters.embeddings.items() if word.lower() in text]
    for index, (word, file) in enumerate(mentioned):
        request.set("embedding", file, index)
        request.set("embedding-word", word, index)


def seeded(requests: list[Request], options: CallOptions) -> list[Request]:
    """Image i of a call has the first seed plus i, unless each has a generator of its own."""
    each_has = requests[0].native.count
    images = each_has * len(requests)
    if images > _native.most_images:
        raise InputError(f"the call asks for {images} images, and the limit is {_native.most_images}")
    generator, first = options.get("generator"), requests[0].native.seed
    if generator is not None and first is not None:
        raise InputError("seed and generator both decide the noise; leave one out")
    if isinstance(generator, list | tuple):
        seeds = [take_seed(each, 1) for each in listed(generator, images, "generator")]
        requests = [request.copy() for request in requests for _ in range(each_has)]
        each_has = 1
    elif generator is not None or first is not None:
        first, rng = take_seed(generator, images) if first is None else (first, "cpu")
        seeds = [(first + index * each_has, rng) for index in range(len(requests))]
    else:
        return requests
    for request, (seed, rng) in zip(requests, seeds, strict=True):
        request.set("count", each_has)
        request.set("seed", seed)
        request.set("rng", options.get("rng") or rng)
    return requests


def wants_an_array(options: CallOptions) -> bool:
    kind = options.get("output_type") or "pil"
    if kind not in ("pil", "np"):
        raise Unsupported(f'output_type {kind!r} is not supported; use "pil" or "np", and for a refiner, refiner=PATH')
    return kind == "np"


def wants_previews(options: CallOptions) -> bool:
    names = options.get("callback_on_step_end_tensor_inputs") or ()
    for name in names:
        if name != "preview":
            raise Unsupported(f'callback_on_step_end_tensor_inputs {name!r} is not supported; there is only "preview"')
    return bool(names)
