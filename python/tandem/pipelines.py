"""Text to image, img2img and inpainting, with diffusers' names and defaults."""

from collections.abc import Sequence
from typing import Unpack

from tandem.arguments import CallOptions, Input
from tandem.images import Pictures, blank
from tandem.pipeline import Pipeline
from tandem.progress_tracker import PipelineOutput
from tandem.request import Request


class StableDiffusionXLPipeline(Pipeline):
    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        *,
        num_inference_steps: int = 50,
        guidance_scale: float = 5.0,
        **options: Unpack[CallOptions],
    ) -> PipelineOutput:
        return self._draw(self._request(num_inference_steps, guidance_scale), prompt, [], options)


class StableDiffusionXLImg2ImgPipeline(Pipeline):
    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        *,
        image: Pictures,
        strength: float = 0.3,
        num_inference_steps: int = 50,
        guidance_scale: float = 5.0,
        **options: Unpack[CallOptions],
    ) -> PipelineOutput:
        request = self._request(num_inference_steps, guidance_scale)
        request.require("strength", strength)
        return self._draw(request, prompt, [Input("image", "image", image)], options)

    def _add_stand_ins(self, request: Request) -> None:
        request.attach("image", blank())


class StableDiffusionXLInpaintPipeline(Pipeline):
    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        *,
        image: Pictures,
        mask_image: Pictures,
        strength: float = 0.9999,
        num_inference_steps: int = 50,
        guidance_scale: float = 7.5,
        **options: Unpack[CallOptions],
    ) -> PipelineOutput:
        """As in diffusers, the size is the model's unless one is given."""
        request = self._request(num_inference_steps, guidance_scale)
        request.require("strength", strength)
        inputs = [Input("image", "image", image), Input("mask", "mask_image", mask_image)]
        return self._draw(request, prompt, inputs, options, own_size=False)

    def _add_stand_ins(self, request: Request) -> None:
        request.attach("image", blank())
        request.attach("mask", blank())
