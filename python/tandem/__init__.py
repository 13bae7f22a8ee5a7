"""SDXL, FLUX and Z-Image on the GPUs that you have, called as diffusers is called, without PyTorch."""

from tandem.auto import AutoPipelineForImage2Image, AutoPipelineForInpainting, AutoPipelineForText2Image
from tandem.auto import AutoPipelineForText2Image as DiffusionPipeline
from tandem.errors import Cancelled, DoesNotFit, Error, InputError, Unsupported
from tandem.generator import Generator
from tandem.hardware import Device, DevicePlan, Mesh, Plan, devices, plan
from tandem.instantid import StableDiffusionXLInstantIDPipeline, draw_kps, find_face
from tandem.lib._native import version as __version__
from tandem.parts import (
    AutoencoderKL,
    AutoencoderKLFlux2,
    CLIPTextModel,
    CLIPVisionModelWithProjection,
    ControlNetModel,
    ControlNetUnionModel,
    Qwen3ForCausalLM,
    Qwen3Model,
    T5EncoderModel,
)
from tandem.pipeline import Pipeline
from tandem.pipelines import (
    StableDiffusionXLImg2ImgPipeline,
    StableDiffusionXLInpaintPipeline,
    StableDiffusionXLPipeline,
)
from tandem.pipelines_controlnet import (
    StableDiffusionXLControlNetImg2ImgPipeline,
    StableDiffusionXLControlNetInpaintPipeline,
    StableDiffusionXLControlNetPipeline,
    StableDiffusionXLControlNetUnionPipeline,
)
from tandem.pipelines_flux import FluxImg2ImgPipeline, FluxInpaintPipeline, FluxPipeline
from tandem.pipelines_klein import Flux2KleinInpaintPipeline, Flux2KleinPipeline
from tandem.pipelines_z_image import ZImageImg2ImgPipeline, ZImageInpaintPipeline, ZImagePipeline
from tandem.progress_tracker import PipelineOutput
from tandem.schedulers import (
    DDIMScheduler,
    DPMSolverMultistepScheduler,
    DPMSolverSDEScheduler,
    EulerAncestralDiscreteScheduler,
    EulerDiscreteScheduler,
    FlowMatchEulerDiscreteScheduler,
    LCMScheduler,
    Scheduler,
    UniPCMultistepScheduler,
)
from tandem.utils import load_image, make_image_grid

__all__ = [
    "AutoPipelineForImage2Image", "AutoPipelineForInpainting", "AutoPipelineForText2Image", "AutoencoderKL",
    "AutoencoderKLFlux2", "CLIPTextModel", "CLIPVisionModelWithProjection", "Cancelled", "ControlNetModel",
    "ControlNetUnionModel", "DDIMScheduler", "DPMSolverMultistepScheduler", "DPMSolverSDEScheduler", "Device",
    "DevicePlan", "DiffusionPipeline", "DoesNotFit", "Error", "EulerAncestralDiscreteScheduler",
    "EulerDiscreteScheduler", "FlowMatchEulerDiscreteScheduler", "Flux2KleinInpaintPipeline", "Flux2KleinPipeline",
    "FluxImg2ImgPipeline", "FluxInpaintPipeline", "FluxPipeline", "Generator", "InputError", "LCMScheduler", "Mesh",
    "Pipeline", "PipelineOutput", "Plan", "Qwen3ForCausalLM", "Qwen3Model", "Scheduler",
    "StableDiffusionXLControlNetImg2ImgPipeline", "StableDiffusionXLControlNetInpaintPipeline",
    "StableDiffusionXLControlNetPipeline", "StableDiffusionXLControlNetUnionPipeline",
    "StableDiffusionXLImg2ImgPipeline", "StableDiffusionXLInpaintPipeline", "StableDiffusionXLInstantIDPipeline",
    "StableDiffusionXLPipeline", "T5EncoderModel", "UniPCMultistepScheduler", "Unsupported", "ZImageImg2ImgPipeline",
    "ZImageInpaintPipeline", "ZImagePipeline", "__version__", "devices", "draw_kps", "find_face", "load_image",
    "make_image_grid", "plan",
]  # fmt: skip
