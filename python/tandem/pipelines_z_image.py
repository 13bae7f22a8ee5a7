"""Z-Image and Z-Image Turbo, with diffusers' names and defaults."""

import warnings
from typing import Unpack

from PIL import Image

from tandem.arguments import CommonOptions, Input
from tandem.errors import InputError
from tandem.images import Pictures, Size, choose_size
from tandem.progress_tracker import PipelineOutput
from tandem.request import Request
from tandem.transformer_pipeline import (
    MAX_SEQUENCE_LENGTH,
    AttentionKwargs,
    Prompts,
    TransformerPipeline,
    inpainting_inputs,
    pictures_of,
    scale_of,
)
from tandem.unsupported import refuse_others


class BaseZImagePipeline(TransformerPipeline):
    _architecture = "Z-Image"

    def _guided(
        self,
        steps: int,
        guidance: float,
        length: int,
        attention: AttentionKwargs,
        normalization: bool,
        truncation: float,
    ) -> Request:
        """Z-Image counts guidance from 0, where the usual scale of CFG is 1. The last two matter only above that."""
        scale = scale_of(guidance, "guidance_scale")
        if scale > 0:
            refuse_others({"cfg_normalization": normalization, "cfg_truncation": truncation})
        scale_of(scale + 1, "guidance_scale plus 1, which is")
        if attention:
            warnings.warn("as in diffusers, Z-Image ignores joint_attention_kwargs; use set_adapters", stacklevel=3)
        return self._prose_request(steps, scale + 1, length)

    def _exact_size(self, width: int | None, height: int | None, picture: Image.Image | None = None) -> Size:
        """A picture's own size is rounded down, and one that is given is not."""
        multiple = self._model.side_multiple
        size = self._size(*choose_size(width or None, height or None, picture, self._model.side, multiple))
        if (rounded := self._in_whole_tokens(size)) != size:
            raise InputError(
                f"width and height {size[0]}x{size[1]}: each must be a multiple of {multiple}; "
                f"try {rounded[0]}x{rounded[1]}"
            )
        return size


class ZImagePipeline(BaseZImagePipeline):
    def __call__(
        self,
        prompt: Prompts = None,
        height: int | None = None,
        width: int | None = None,
        num_inference_steps: int = 50,
        sigmas: None = None,
        guidance_scale: float = 5.0,
        cfg_normalization: bool = False,
        cfg_truncation: float = 1.0,
        negative_prompt: Prompts = None,
        *,
        joint_attention_kwargs: AttentionKwargs = None,
        max_sequence_length: int = MAX_SEQUENCE_LENGTH,
        **options: Unpack[CommonOptions],
    ) -> PipelineOutput:
        refuse_others({"sigmas": sigmas})
        request = self._guided(
            num_inference_steps,
            guidance_scale,
            max_sequence_length,
            joint_attention_kwargs,
            cfg_normalization,
            cfg_truncation,
        )
        return self._draw_at(self._exact_size(width, height), request, (prompt, negative_prompt), [], None, options)


class ZImageImg2ImgPipeline(BaseZImagePipeline):
    _starts_from = ("image",)

    def __call__(
        self,
        prompt: Prompts = None,
        image: Pictures | None = None,
        strength: float = 0.6,
        height: int | None = None,
        width: int | None = None,
        num_inference_steps: int = 50,
        sigmas: None = None,
        guidance_scale: float = 5.0,
        cfg_normalization: bool = False,
        cfg_truncation: float = 1.0,
        negative_prompt: Prompts = None,
        *,
        joint_attention_kwargs: AttentionKwargs = None,
        max_sequence_length: int = MAX_SEQUENCE_LENGTH,
        **options: Unpack[CommonOptions],
    ) -> PipelineOutput:
        refuse_others({"sigmas": sigmas})
        request = self._guided(
            num_inference_steps,
            guidance_scale,
            max_sequence_length,
            joint_attention_kwargs,
            cfg_normalization,
            cfg_truncation,
        )
        request.require("strength", strength)
        pictures = pictures_of(image, "image")
        size, inputs = self._exact_size(width, height, pictures[0]), [Input("image", "image", pictures)]
        return self._draw_at(size, request, (prompt, negative_prompt), inputs, None, options)


class ZImageInpaintPipeline(BaseZImagePipeline):
    _starts_from = ("image", "mask")

    def __call__(
        self,
        prompt: Prompts = None,
        image: Pictures | None = None,
        mask_image: Pictures | None = None,
        masked_image_latents: None = None,
        strength: float = 1.0,
        height: int | None = None,
        width: int | None = None,
        num_inference_steps: int = 50,
        sigmas: None = None,
        guidance_scale: float = 5.0,
        cfg_normalization: bool = False,
        cfg_truncation: float = 1.0,
        negative_prompt: Prompts = None,
        *,
        joint_attention_kwargs: AttentionKwargs = None,
        max_sequence_length: int = MAX_SEQUENCE_LENGTH,
        **options: Unpack[CommonOptions],
    ) -> PipelineOutput:
        refuse_others({"masked_image_latents": masked_image_latents, "sigmas": sigmas})
        request = self._guided(
            num_inference_steps,
            guidance_scale,
            max_sequence_length,
            joint_attention_kwargs,
            cfg_normalization,
            cfg_truncation,
        )
        request.require("strength", strength)
        pictures = pictures_of(image, "image")
        size, inputs = self._exact_size(width, height, pictures[0]), inpainting_inputs(pictures, mask_image)
        return self._draw_at(size, request, (prompt, negative_prompt), inputs, None, options)
