"""The options of loading, and the parts and the family of the model that they name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from tandem.errors import InputError
from tandem.lib import _native
from tandem.parts import AutoencoderKL, CLIPVisionModelWithProjection, ControlNetModel, TextEncoder, name_of
from tandem.placement import Placement, PlacementOptions
from tandem.progress import ProgressBar
from tandem.request import Request
from tandem.schedulers import Scheduler


class LoadOptions(PlacementOptions, total=False):
    vae: AutoencoderKL | None
    scheduler: Scheduler | None
    local_files_only: bool
    use_safetensors: bool | None
    low_cpu_mem_usage: bool | None
    # SDXL's.
    controlnet: ControlNetModel | Sequence[ControlNetModel] | None
    image_encoder: CLIPVisionModelWithProjection | None
    add_watermarker: bool | None
    # FLUX's and Z-Image's.
    text_encoder: TextEncoder | None
    text_encoder_2: TextEncoder | None
    is_distilled: bool | None


@dataclass(frozen=True)
class ModelParts:
    """What every request says of the model, beside its name."""

    vae: AutoencoderKL = field(default_factory=lambda: AutoencoderKL(""))
    text_encoder: TextEncoder | None = None
    text_encoder_2: TextEncoder | None = None
    is_distilled: bool | None = None

    def but(self, options: LoadOptions) -> Self:
        """With those of the options that are not None."""
        is_distilled = options.get("is_distilled")
        if not isinstance(is_distilled, bool | None):
            raise InputError(f"is_distilled {is_distilled!r:.60}: expected True or False")
        return replace(
            self,
            vae=options.get("vae") or self.vae,
            text_encoder=options.get("text_encoder") or self.text_encoder,
            text_encoder_2=options.get("text_encoder_2") or self.text_encoder_2,
            is_distilled=self.is_distilled if is_distilled is None else is_distilled,
        )

    def add_to(self, request: Request) -> None:
        request.set("vae", name_of(self.vae, AutoencoderKL, "vae") or None)
        encoders = {"text_encoder": self.text_encoder, "text_encoder_2": self.text_encoder_2}
        names = [name_of(part, TextEncoder, argument) for argument, part in encoders.items() if part]
        for index, name in enumerate(names):
            request.set("text-encoder", name, index)
        if self.is_distilled is not None:
            request.set("model-type", "distilled" if self.is_distilled else "base")


def architecture_of(placement: Placement, parts: ModelParts) -> str:
    """Such as "FLUX.1". It downloads no weights, so a class that does not fit the model is refused quickly."""
    request = Request()
    parts.add_to(request)
    with ProgressBar() as bar:
        return _native.architecture(placement.native(), request.native, bar.download)
