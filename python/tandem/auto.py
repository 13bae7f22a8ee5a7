"""diffusers' classes that choose a pipeline: by the model's family, and for SDXL by whether there is a ControlNet."""

from typing import Any, ClassVar, Unpack

from tandem import pipelines, pipelines_controlnet, pipelines_flux, pipelines_klein, pipelines_z_image
from tandem.files import find_file, find_model
from tandem.loading import LoadOptions, ModelParts, architecture_of
from tandem.parts import ControlNetUnionModel
from tandem.pipeline import Pipeline
from tandem.placement import Placement
from tandem.values import StrPath, as_list


class AutoPipeline:
    _kinds: ClassVar[tuple[type[Pipeline], ...]]

    @classmethod
    def _kind(cls, architecture: str, controlnet: object) -> type[Pipeline]:
        """A family that has no class for a ControlNet gets its plain one, which refuses that."""
        kinds = [kind for kind in cls._kinds if kind._architecture == architecture]
        return next((kind for kind in kinds if kind.takes_controlnet == bool(controlnet)), kinds[0])

    @classmethod
    def _load(cls, model: str, options: LoadOptions) -> Pipeline:
        architecture = architecture_of(Placement(model).but(options), ModelParts().but(options))
        return cls._kind(architecture, options.get("controlnet"))(Placement(model), options)

    @classmethod
    def from_pretrained(cls, pretrained_model_or_path: StrPath, **options: Unpack[LoadOptions]) -> Any:
        local = options.get("local_files_only", False)
        return cls._load(find_model(pretrained_model_or_path, local_files_only=local), options)

    @classmethod
    def from_single_file(cls, pretrained_model_link_or_path: StrPath, **options: Unpack[LoadOptions]) -> Any:
        local = options.get("local_files_only", False)
        return cls._load(find_file(pretrained_model_link_or_path, local_files_only=local), options)

    @classmethod
    def from_pipe(cls, pipeline: Pipeline, **options: Unpack[LoadOptions]) -> Any:
        controlnet = options.get("controlnet", pipeline.controlnet)
        return cls._kind(pipeline._architecture, controlnet).from_pipe(pipeline, **options)


class AutoPipelineForText2Image(AutoPipeline):
    _kinds = (
        pipelines.StableDiffusionXLPipeline,
        pipelines_controlnet.StableDiffusionXLControlNetPipeline,
        pipelines_flux.FluxPipeline,
        pipelines_klein.Flux2KleinPipeline,
        pipelines_z_image.ZImagePipeline,
    )

    @classmethod
    def _kind(cls, architecture: str, controlnet: object) -> type[Pipeline]:
        kind = super()._kind(architecture, controlnet)
        if kind.takes_controlnet and all(isinstance(each, ControlNetUnionModel) for each in as_list(controlnet)):
            return pipelines_controlnet.StableDiffusionXLControlNetUnionPipeline
        return kind


class AutoPipelineForImage2Image(AutoPipeline):
    _kinds = (
        pipelines.StableDiffusionXLImg2ImgPipeline,
        pipelines_controlnet.StableDiffusionXLControlNetImg2ImgPipeline,
        pipelines_flux.FluxImg2ImgPipeline,
        pipelines_klein.Flux2KleinPipeline,
        pipelines_z_image.ZImageImg2ImgPipeline,
    )


class AutoPipelineForInpainting(AutoPipeline):
    _kinds = (
        pipelines.StableDiffusionXLInpaintPipeline,
        pipelines_controlnet.StableDiffusionXLControlNetInpaintPipeline,
        pipelines_flux.FluxInpaintPipeline,
        pipelines_klein.Flux2KleinInpaintPipeline,
        pipelines_z_image.ZImageInpaintPipeline,
    )
