"""diffusers' classes that choose a pipeline. Every model is SDXL, so they only ask whether there is a ControlNet."""

from typing import Any, ClassVar, Unpack

from tandem import pipelines, pipelines_controlnet
from tandem.parts import ControlNetUnionModel
from tandem.pipeline import LoadOptions, Pipeline
from tandem.values import StrPath, as_list


class AutoPipeline:
    _kinds: ClassVar[tuple[type[Pipeline], type[Pipeline]]]

    @classmethod
    def _kind(cls, controlnet: object) -> type[Pipeline]:
        return cls._kinds[bool(controlnet)]

    @classmethod
    def from_pretrained(cls, pretrained_model_or_path: StrPath, **options: Unpack[LoadOptions]) -> Any:
        return cls._kind(options.get("controlnet")).from_pretrained(pretrained_model_or_path, **options)

    @classmethod
    def from_single_file(cls, pretrained_model_link_or_path: StrPath, **options: Unpack[LoadOptions]) -> Any:
        return cls._kind(options.get("controlnet")).from_single_file(pretrained_model_link_or_path, **options)

    @classmethod
    def from_pipe(cls, pipeline: Pipeline, **options: Unpack[LoadOptions]) -> Any:
        return cls._kind(options.get("controlnet", pipeline.controlnet)).from_pipe(pipeline, **options)


class AutoPipelineForText2Image(AutoPipeline):
    _kinds = pipelines.StableDiffusionXLPipeline, pipelines_controlnet.StableDiffusionXLControlNetPipeline

    @classmethod
    def _kind(cls, controlnet: object) -> type[Pipeline]:
        if controlnet and all(isinstance(each, ControlNetUnionModel) for each in as_list(controlnet)):
            return pipelines_controlnet.StableDiffusionXLControlNetUnionPipeline
        return super()._kind(controlnet)


class AutoPipelineForImage2Image(AutoPipeline):
    _kinds = pipelines.StableDiffusionXLImg2ImgPipeline, pipelines_controlnet.StableDiffusionXLControlNetImg2ImgPipeline


class AutoPipelineForInpainting(AutoPipeline):
    _kinds = pipelines.StableDiffusionXLInpaintPipeline, pipelines_controlnet.StableDiffusionXLControlNetInpaintPipeline
