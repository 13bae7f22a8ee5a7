"""FLUX.1 dev and schnell, with diffusers' names and defaults. The size is the model's, whatever an image's is."""

from typing import Unpack

from tandem.arguments import CommonOptions, Input
from tandem.images import Pictures
from tandem.progress_tracker import PipelineOutput
from tandem.request import Request
from tandem.transformer_pipeline import (
    MAX_SEQUENCE_LENGTH,
    TRANSFORMER_ADVICE,
    AttentionKwargs,
    Prompts,
    TransformerPipeline,
    inpainting_inputs,
    scale_of,
)
from tandem.unsupported import refuse_others

ONE_PROMPT = "both text encoders read the same prompt"


class BaseFluxPipeline(TransformerPipeline):
    _architecture = "FLUX.1"
    _advice = TRANSFORMER_ADVICE | {
        "cross_attention_kwargs": "use joint_attention_kwargs",
        "negative_prompt_2": ONE_PROMPT,
        "prompt_2": ONE_PROMPT,
    }

    def _guided(self, steps: int, guidance: float, true_cfg: float, negative: Prompts, length: int) -> Request:
        """dev embeds `guidance`, and schnell ignores it. Either has CFG only with a negative prompt."""
        cfg_scale = scale_of(true_cfg, "true_cfg_scale")
        request = self._prose_request(steps, 1 if negative is None else cfg_scale, length)
        request.native.embedded_guidance = scale_of(guidance, "guidance_scale")
        return request

    def _usual_request(self) -> Request:
        return self._guided(4 if self._model.is_distilled else 28, 3.5, 1, None, MAX_SEQUENCE_LENGTH)

    def _refuse(self, prompts: tuple[Prompts, Prompts], seconds: tuple[Prompts, Prompts], **others: object) -> None:
        """A second prompt passes where it only repeats the first."""
        pairs = zip(("prompt_2", "negative_prompt_2"), prompts, seconds, strict=True)
        differing = {name: second for name, first, second in pairs if second and second != first}
        refuse_others(differing | others, ways_out=self._advice)


class FluxPipeline(BaseFluxPipeline):
    def __call__(
        self,
        prompt: Prompts = None,
        prompt_2: Prompts = None,
        negative_prompt: Prompts = None,
        negative_prompt_2: Prompts = None,
        true_cfg_scale: float = 1.0,
        height: int | None = None,
        width: int | None = None,
        num_inference_steps: int = 28,
        sigmas: None = None,
        guidance_scale: float = 3.5,
        *,
        joint_attention_kwargs: AttentionKwargs = None,
        max_sequence_length: int = MAX_SEQUENCE_LENGTH,
        **options: Unpack[CommonOptions],
    ) -> PipelineOutput:
        prompts = prompt, negative_prompt
        self._refuse(prompts, (prompt_2, negative_prompt_2), sigmas=sigmas)
        request = self._guided(num_inference_steps, guidance_scale, true_cfg_scale, prompts[1], max_sequence_length)
        return self._draw_at(self._rounded_size(width, height), request, prompts, [], joint_attention_kwargs, options)


class FluxImg2ImgPipeline(BaseFluxPipeline):
    _starts_from = ("image",)

    def __call__(
        self,
        prompt: Prompts = None,
        prompt_2: Prompts = None,
        negative_prompt: Prompts = None,
        negative_prompt_2: Prompts = None,
        true_cfg_scale: float = 1.0,
        image: Pictures | None = None,
        height: int | None = None,
        width: int | None = None,
        strength: float = 0.6,
        num_inference_steps: int = 28,
        sigmas: None = None,
        guidance_scale: float = 7.0,
        *,
        joint_attention_kwargs: AttentionKwargs = None,
        max_sequence_length: int = MAX_SEQUENCE_LENGTH,
        **options: Unpack[CommonOptions],
    ) -> PipelineOutput:
        prompts = prompt, negative_prompt
        self._refuse(prompts, (prompt_2, negative_prompt_2), sigmas=sigmas)
        request = self._guided(num_inference_steps, guidance_scale, true_cfg_scale, prompts[1], max_sequence_length)
        request.require("strength", strength)
        size, inputs = self._rounded_size(width, height), [Input("image", "image", image)]
        return self._draw_at(size, request, prompts, inputs, joint_attention_kwargs, options)


class FluxInpaintPipeline(BaseFluxPipeline):
    _starts_from = ("image", "mask")

    def __call__(
        self,
        prompt: Prompts = None,
        prompt_2: Prompts = None,
        negative_prompt: Prompts = None,
        negative_prompt_2: Prompts = None,
        true_cfg_scale: float = 1.0,
        image: Pictures | None = None,
        mask_image: Pictures | None = None,
        masked_image_latents: None = None,
        height: int | None = None,
        width: int | None = None,
        padding_mask_crop: None = None,
        strength: float = 0.6,
        num_inference_steps: int = 28,
        sigmas: None = None,
        guidance_scale: float = 7.0,
        *,
        joint_attention_kwargs: AttentionKwargs = None,
        max_sequence_length: int = MAX_SEQUENCE_LENGTH,
        **options: Unpack[CommonOptions],
    ) -> PipelineOutput:
        prompts = prompt, negative_prompt
        lacking = {"masked_image_latents": masked_image_latents, "padding_mask_crop": padding_mask_crop}
        self._refuse(prompts, (prompt_2, negative_prompt_2), sigmas=sigmas, **lacking)
        request = self._guided(num_inference_steps, guidance_scale, true_cfg_scale, prompts[1], max_sequence_length)
        request.require("strength", strength)
        size, inputs = self._rounded_size(width, height), inpainting_inputs(image, mask_image)
        return self._draw_at(size, request, prompts, inputs, joint_attention_kwargs, options)
