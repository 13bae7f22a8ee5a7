"""Networks that are loaded apart from a pipeline. Each is only a name: the pipeline that gets it opens it."""

from dataclasses import dataclass
from typing import Self

from tandem.errors import InputError
from tandem.files import find_file, find_model
from tandem.unsupported import refuse_others
from tandem.values import StrPath


@dataclass(frozen=True)
class Part:
    """It runs where its pipeline does, in that pipeline's type and variant."""

    name: str

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: StrPath,
        *,
        subfolder: str | None = None,
        local_files_only: bool = False,
        torch_dtype: object = None,
        dtype: object = None,
        variant: str | None = None,
        **others: object,
    ) -> Self:
        refuse_others(others)
        return cls(find_model(pretrained_model_name_or_path, subfolder, local_files_only))

    @classmethod
    def from_single_file(
        cls,
        pretrained_model_link_or_path: StrPath,
        *,
        local_files_only: bool = False,
        torch_dtype: object = None,
        dtype: object = None,
        variant: str | None = None,
        **others: object,
    ) -> Self:
        refuse_others(others)
        return cls(find_file(pretrained_model_link_or_path, local_files_only=local_files_only))

    def to(self, *_: object, **__: object) -> Self:
        return self


class AutoencoderKL(Part):
    """An empty name is the model's own."""

    def enable_tiling(self) -> None:
        """It has no effect: the planner decodes in bands, without seams, when memory is short."""

    disable_tiling = enable_slicing = disable_slicing = enable_tiling


class AutoencoderKLFlux2(AutoencoderKL):
    pass


class ControlNetModel(Part):
    pass


class ControlNetUnionModel(ControlNetModel):
    pass


class CLIPVisionModelWithProjection(Part):
    """An IP-Adapter's image encoder."""


class TextEncoder(Part):
    """For FLUX or Z-Image, in place of the model's own. Its file says which kind it is."""


class CLIPTextModel(TextEncoder):
    pass


class T5EncoderModel(TextEncoder):
    pass


class Qwen3Model(TextEncoder):
    pass


class Qwen3ForCausalLM(TextEncoder):
    pass


def name_of(part: object, kind: type[Part], argument: str) -> str:
    if not isinstance(part, kind):
        classes = TextEncoder.__subclasses__() if kind is TextEncoder else [kind]
        expected = " or ".join(f"tandem.{each.__name__}" for each in classes)
        raise InputError(f"{argument}: expected a {expected}, not {type(part).__module__}.{type(part).__name__}")
    return part.name
