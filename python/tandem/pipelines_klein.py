"""FLUX.2 klein, with diffusers' names and defaults. `negative_prompt` is Tandem's own."""

import math
import warnings
from collections.abc import Sequence
from typing import Unpack

from PIL import Image

from tandem.arguments import CommonOptions
from tandem.errors import InputError, Unsupported
from tandem.images import Picture, Pictures, Size, encoded
from tandem.progress_tracker import PipelineOutput
from tandem.request import Request
from tandem.transformer_pipeline import (
    MAX_SEQUENCE_LENGTH,
    TRANSFORMER_ADVICE,
    AttentionKwargs,
    Prompts,
    TransformerPipeline,
    inpainting_inputs,
    pictures_of,
    scale_of,
)
from tandem.unsupported import refuse_others

# diffusers shrinks an input that has more.
MAX_PIXELS = 1024 * 1024


def shrunk_size(picture: Image.Image) -> Size:
    scale = min(1, math.sqrt(MAX_PIXELS / (picture.width * picture.height)))
    return max(1, int(picture.width * scale)), max(1, int(picture.height * scale))


def add_references(request: Request, pictures: Sequence[Image.Image], argument: str) -> None:
    """Every prompt is shown all of them."""
    for index, picture in enumerate(pictures):
        try:
            request.attach("reference", encoded(picture, shrunk_size(picture)), index, argument)
        except InputError as reason:
            raise InputError(f"{argument} has {len(pictures)} pictures: {reason}") from None


class BaseKleinPipeline(TransformerPipeline):
    _architecture = "FLUX.2 klein"
    _advice = TRANSFORMER_ADVICE | {
        "cross_attention_kwargs": "use attention_kwargs",
        "joint_attention_kwargs": "use attention_kwargs",
        "strength": "image is a reference here; Flux2KleinInpaintPipeline redraws one",
    }

    def _guided(self, steps: int, guidance: float, length: int) -> Request:
        """A distilled model ignores `guidance`. As in diffusers, one is distilled only if something says so."""
        scale = scale_of(guidance, "guidance_scale")
        return self._prose_request(steps, 1 if self._model.is_distilled else scale, length)


class Flux2KleinPipeline(BaseKleinPipeline):
    def __call__(
        self,
        image: Pictures | None = None,
        prompt: Prompts = None,
        height: int | None = None,
        width: int | None = None,
        num_inference_steps: int = 50,
        sigmas: None = None,
        guidance_scale: float = 4.0,
        *,
        negative_prompt: Prompts = None,
        attention_kwargs: AttentionKwargs = None,
        max_sequence_length: int = MAX_SEQUENCE_LENGTH,
        **options: Unpack[CommonOptions],
    ) -> PipelineOutput:
        """`image` is one reference or several. The first gives any side that is left out."""
        refuse_others({"sigmas": sigmas})
        if prompt is None and image is not None:
            raise InputError("prompt is missing: as in diffusers, klein's first argument is image, so write prompt=")
        request = self._guided(num_inference_steps, guidance_scale, max_sequence_length)
        references = [] if image is None or (isinstance(image, list) and not image) else pictures_of(image, "image")
        add_references(request, references, "image")
        usual = self._in_whole_tokens(shrunk_size(references[0])) if references else None
        size = self._rounded_size(width, height, usual)
        return self._draw_at(size, request, (prompt, negative_prompt), [], attention_kwargs, options)


class Flux2KleinInpaintPipeline(BaseKleinPipeline):
    _starts_from = ("image", "mask")

    def __call__(
        self,
        prompt: Prompts = None,
        image: Pictures | None = None,
        image_reference: Picture | None = None,
        mask_image: Pictures | None = None,
        height: int | None = None,
        width: int | None = None,
        padding_mask_crop: None = None,
        strength: float = 0.8,
        num_inference_steps: int = 50,
        sigmas: None = None,
        guidance_scale: float = 8.0,
        *,
        negative_prompt: Prompts = None,
        attention_kwargs: AttentionKwargs = None,
        max_sequence_length: int = MAX_SEQUENCE_LENGTH,
        **options: Unpack[CommonOptions],
    ) -> PipelineOutput:
        """As in diffusers, the size is the image's, whatever `width` and `height` are."""
        refuse_others({"padding_mask_crop": padding_mask_crop, "sigmas": sigmas})
        request = self._guided(num_inference_steps, guidance_scale, max_sequence_length)
        request.require("strength", strength)
        references = [] if image_reference is None else pictures_of(image_reference, "image_reference")
        if len(references) > 1:
            raise Unsupported(f"image_reference has {len(references)} pictures; give one, or join them into one")
        add_references(request, references, "image_reference")
        pictures = [each.resize(shrunk_size(each), Image.Resampling.LANCZOS) for each in pictures_of(image, "image")]
        size = self._in_whole_tokens(pictures[0].size)
        if self._size(width, height, size) != size:
            warnings.warn(f"as in diffusers, the size is the image's, {size[0]}x{size[1]}; resize that", stacklevel=2)
        inputs = inpainting_inputs(pictures, mask_image)
        return self._draw_at(size, request, (prompt, negative_prompt), inputs, attention_kwargs, options)
