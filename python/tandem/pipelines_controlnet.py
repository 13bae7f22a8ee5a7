"""The same with one ControlNet or several. With several, each of their arguments may be a list."""

from collections.abc import Sequence
from typing import ClassVar, TypeAlias, Unpack

from tandem.arguments import CallOptions, Input
from tandem.errors import InputError, Unsupported
from tandem.images import Pictures, blank
from tandem.lib import _native
from tandem.pipeline import Pipeline
from tandem.progress_tracker import PipelineOutput
from tandem.request import Request, argument_for
from tandem.values import as_list, listed

Numbers: TypeAlias = float | Sequence[float]


class ControlNetPipeline(Pipeline):
    takes_controlnet = True
    _starts_from: ClassVar[tuple[str, ...]] = ()

    def _control(self, request: Request, argument: str, images: object, *numbers: Numbers) -> list[Input]:
        names = self._controlnets()
        for index, name in enumerate(names):
            request.set("controlnet", name, index)
        for field, values in zip(("control-scale", "control-start", "control-end"), numbers, strict=True):
            for index, value in enumerate(listed(values, len(names), argument_for(field))):
                request.require(field, value, index)
        own = listed(images, len(names), argument) if isinstance(self.controlnet, Sequence) else [images]
        return [Input("control-image", argument, each, index) for index, each in enumerate(own)]

    def _add_stand_ins(self, request: Request) -> None:
        for field in self._starts_from:
            request.attach(field, blank())
        for index, name in enumerate(self._controlnets()):
            request.set("controlnet", name, index)
            request.set("control-type", _native.control_types[0], index)
            request.attach("control-image", blank(), index)


class StableDiffusionXLControlNetPipeline(ControlNetPipeline):
    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        *,
        image: Pictures,
        controlnet_conditioning_scale: Numbers = 1.0,
        control_guidance_start: Numbers = 0.0,
        control_guidance_end: Numbers = 1.0,
        num_inference_steps: int = 50,
        guidance_scale: float = 5.0,
        **options: Unpack[CallOptions],
    ) -> PipelineOutput:
        request = self._request(num_inference_steps, guidance_scale)
        numbers = controlnet_conditioning_scale, control_guidance_start, control_guidance_end
        return self._draw(request, prompt, self._control(request, "image", image, *numbers), options)


class StableDiffusionXLControlNetUnionPipeline(ControlNetPipeline):
    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        *,
        control_image: Pictures,
        control_mode: int | Sequence[int],
        controlnet_conditioning_scale: Numbers = 1.0,
        control_guidance_start: Numbers = 0.0,
        control_guidance_end: Numbers = 1.0,
        num_inference_steps: int = 50,
        guidance_scale: float = 5.0,
        **options: Unpack[CallOptions],
    ) -> PipelineOutput:
        """Each Union takes one image and one mode."""
        request = self._request(num_inference_steps, guidance_scale)
        modes: list[int] = as_list(control_mode)
        if len(modes) != len(self._controlnets()):
            raise Unsupported(f"control_mode {control_mode}: each ControlNet takes one mode; list it once for each")
        for index, mode in enumerate(modes):
            if mode not in range(len(_native.control_types)):
                raise InputError(f"control_mode {mode!r}: expected an index into {_native.control_types}")
            request.set("control-type", _native.control_types[mode], index)
        numbers = controlnet_conditioning_scale, control_guidance_start, control_guidance_end
        return self._draw(request, prompt, self._control(request, "control_image", control_image, *numbers), options)


class StableDiffusionXLControlNetImg2ImgPipeline(ControlNetPipeline):
    _starts_from = ("image",)

    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        *,
        image: Pictures,
        control_image: Pictures,
        strength: float = 0.8,
        controlnet_conditioning_scale: Numbers = 0.8,
        control_guidance_start: Numbers = 0.0,
        control_guidance_end: Numbers = 1.0,
        num_inference_steps: int = 50,
        guidance_scale: float = 5.0,
        **options: Unpack[CallOptions],
    ) -> PipelineOutput:
        request = self._request(num_inference_steps, guidance_scale)
        request.require("strength", strength)
        numbers = controlnet_conditioning_scale, control_guidance_start, control_guidance_end
        controls = self._control(request, "control_image", control_image, *numbers)
        return self._draw(request, prompt, [Input("image", "image", image), *controls], options)


class StableDiffusionXLControlNetInpaintPipeline(ControlNetPipeline):
    _starts_from = ("image", "mask")

    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        *,
        image: Pictures,
        mask_image: Pictures,
        control_image: Pictures,
        strength: float = 0.9999,
        controlnet_conditioning_scale: Numbers = 1.0,
        control_guidance_start: Numbers = 0.0,
        control_guidance_end: Numbers = 1.0,
        num_inference_steps: int = 50,
        guidance_scale: float = 5.0,
        **options: Unpack[CallOptions],
    ) -> PipelineOutput:
        request = self._request(num_inference_steps, guidance_scale)
        request.require("strength", strength)
        numbers = controlnet_conditioning_scale, control_guidance_start, control_guidance_end
        inputs = [Input("image", "image", image), Input("mask", "mask_image", mask_image)]
        return self._draw(
            request, prompt, inputs + self._control(request, "control_image", control_image, *numbers), options
        )
