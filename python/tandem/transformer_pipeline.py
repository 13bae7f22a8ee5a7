"""What the pipelines of FLUX.1, FLUX.2 klein and Z-Image share."""

import warnings
from collections.abc import Mapping, Sequence
from typing import ClassVar, NoReturn, TypeAlias, cast

from PIL import Image

from tandem.arguments import CallOptions, CommonOptions, Input
from tandem.errors import InputError, Unsupported
from tandem.images import Size, as_picture, batch_of, blank
from tandem.pipeline import Pipeline
from tandem.progress_tracker import PipelineOutput
from tandem.request import Request
from tandem.unsupported import ADVICE, refuse_others
from tandem.values import plain

Prompts: TypeAlias = str | Sequence[str] | None
AttentionKwargs: TypeAlias = Mapping[str, float] | None

MAX_SEQUENCE_LENGTH = 512
FOR_SDXL = "that is for SDXL"
SDXL_OPTIONS = CallOptions.__annotations__.keys() - CommonOptions.__annotations__.keys()
TRANSFORMER_ADVICE = {
    **ADVICE,
    **dict.fromkeys(
        [*SDXL_OPTIONS - {"negative_prompt", "width", "height"}, "control_image", "controlnet", "image_encoder"],
        FOR_SDXL,
    ),
    "denoising_end": "",
    "denoising_start": "",
    "image": "use an img2img or inpainting pipeline",
    "negative_prompt_embeds": "use negative_prompt",
    "prompt_embeds": "use prompt",
    "unet": FOR_SDXL,
}


def whole_number(value: object, argument: str) -> int:
    number = plain(value)
    if not isinstance(number, int) or not 0 < number < 1 << 31:
        raise InputError(f"{argument} {value!r:.60}: expected a whole number above 0")
    return int(number)


def scale_of(value: object, argument: str) -> float:
    """A scale of guidance, within the engine's limits."""
    text = str(plain(value))
    try:
        Request().native.assign("guidance", text.encode(errors="replace"), 0)
    except InputError as reason:
        raise InputError(f"{argument} {value!r:.60}: {reason}") from None
    return float(text)


def pictures_of(value: object, argument: str) -> list[Image.Image]:
    pictures = [as_picture(each, argument) for each in batch_of(value)]
    if not pictures:
        raise InputError(f"{argument} is an empty list; expected a picture")
    return pictures


def inpainting_inputs(image: object, mask_image: object) -> list[Input]:
    return [Input("image", "image", image), Input("mask", "mask_image", mask_image)]


class TransformerPipeline(Pipeline):
    """A call takes diffusers' arguments in diffusers' order, and from `num_images_per_prompt` on only by name."""

    _refused_options = frozenset({"controlnet", "image_encoder"})
    _advice = TRANSFORMER_ADVICE
    _lora_components = ("transformer", "text_encoder")
    _starts_from: ClassVar[tuple[str, ...]] = ()

    def _prose_request(self, steps: int, cfg_scale: float, max_sequence_length: int) -> Request:
        request = self._request(steps, cfg_scale)
        request.native.prompt_tokens = whole_number(max_sequence_length, "max_sequence_length")
        return request

    def _usual_request(self) -> Request:
        """A distilled model is run in few steps and without CFG, whatever a call's defaults are."""
        steps, cfg_scale = (8, 1.0) if self._model.is_distilled else (50, 4.0)
        return self._prose_request(steps, cfg_scale, MAX_SEQUENCE_LENGTH)

    def _add_stand_ins(self, request: Request) -> None:
        for field in self._starts_from:
            request.attach(field, blank())

    def _size(self, width: int | None, height: int | None, usual: Size | None = None) -> Size:
        """A side that is not given is the usual one, or else the model's."""
        own = usual or (self._model.side, self._model.side)
        return whole_number(width or own[0], "width"), whole_number(height or own[1], "height")

    def _in_whole_tokens(self, size: Size) -> Size:
        multiple = self._model.side_multiple
        return size[0] - size[0] % multiple, size[1] - size[1] % multiple

    def _rounded_size(self, width: int | None, height: int | None, usual: Size | None = None) -> Size:
        size = self._size(width, height, usual)
        rounded = self._in_whole_tokens(size)
        if rounded != size:
            warnings.warn(
                f"each side must be a multiple of {self._model.side_multiple}, so {size[0]}x{size[1]} becomes "
                f"{rounded[0]}x{rounded[1]}",
                stacklevel=3,
            )
        return rounded

    def _draw_at(
        self,
        size: Size,
        request: Request,
        prompts: tuple[Prompts, Prompts],
        inputs: Sequence[Input],
        attention: AttentionKwargs,
        options: CommonOptions,
    ) -> PipelineOutput:
        """`prompts` has the negative ones second."""
        refuse_others(options, CommonOptions.__annotations__, self._advice)
        own = {"width": size[0], "height": size[1], "negative_prompt": prompts[1], "cross_attention_kwargs": attention}
        return self._draw(request, prompts[0], inputs, cast("CallOptions", {**options, **own}))

    def load_ip_adapter(self, *_: object, **__: object) -> NoReturn:
        raise Unsupported(f"{self._architecture} takes no IP-Adapter: {FOR_SDXL}")

    def load_textual_inversion(self, *_: object, **__: object) -> NoReturn:
        raise Unsupported(f"{self._architecture} takes no textual inversion: {FOR_SDXL}")
