"""diffusers' schedulers, as configs. The engine reads one as it reads a model's scheduler_config.json."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from tandem.errors import InputError
from tandem.files import find_file
from tandem.lib import _native
from tandem.values import StrPath


class Config(Mapping[str, Any]):
    """Settings, as keys and as attributes. It cannot be changed, so no change can go unnoticed."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.__dict__.update(settings)

    def __getitem__(self, key: str) -> Any:
        return self.__dict__[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __getattr__(self, key: str) -> Any:
        raise AttributeError(f"the scheduler's config does not set {key!r}")

    def __setattr__(self, key: str, value: object) -> None:
        raise AttributeError(f"a config cannot be changed; use from_config(config, {key}={value!r})")

    def __repr__(self) -> str:
        return f"Config({self.__dict__})"


class Scheduler:
    """It has no state, so threads may share one. By itself it is a model's own, of a class that Tandem lacks."""

    def __init__(self, **settings: Any) -> None:
        self.config = Config(settings | {"_class_name": type(self).__name__})
        _native.check_scheduler(json_of(self))

    @classmethod
    def from_config(cls, config: Mapping[str, Any], **changes: Any) -> Self:
        if not isinstance(config, Mapping):
            raise InputError(f"from_config takes a scheduler's config, not a {type(config).__name__}")
        left_to_the_class = config.get("_use_default_values", ())
        kept = {key: value for key, value in config.items() if key not in left_to_the_class and key[0] != "_"}
        return cls(**kept | changes)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: StrPath,
        subfolder: str | None = None,
        local_files_only: bool = False,
        **changes: Any,
    ) -> Self:
        file = find_file(pretrained_model_name_or_path, "scheduler_config.json", subfolder, local_files_only)
        return cls.from_config(json.loads(Path(file).read_bytes()), **changes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({dict(self.config)})"


class EulerDiscreteScheduler(Scheduler):
    pass


class EulerAncestralDiscreteScheduler(Scheduler):
    pass


class DPMSolverMultistepScheduler(Scheduler):
    pass


class DPMSolverSDEScheduler(Scheduler):
    pass


class DDIMScheduler(Scheduler):
    pass


class UniPCMultistepScheduler(Scheduler):
    pass


class LCMScheduler(Scheduler):
    pass


class FlowMatchEulerDiscreteScheduler(Scheduler):
    """The only one for FLUX and Z-Image, and not for SDXL."""


def json_of(scheduler: Scheduler) -> str:
    return json.dumps(dict(scheduler.config), sort_keys=True, default=lambda array: array.tolist())


def models_own(text: str) -> Scheduler:
    """It is not checked: a model whose sampler Tandem lacks still loads, and can be given another."""
    settings = json.loads(text.removeprefix("\ufeff"))
    classes = {kind.__name__: kind for kind in Scheduler.__subclasses__()}
    scheduler = object.__new__(classes.get(settings.get("_class_name"), Scheduler))
    scheduler.config = Config(settings)
    return scheduler


def adopted(scheduler: object) -> Scheduler:
    """One of diffusers' own will do too."""
    if isinstance(scheduler, Scheduler):
        return scheduler
    for kind in Scheduler.__subclasses__():
        if kind.__name__ == type(scheduler).__name__:
            return kind.from_config(scheduler.config)  # type: ignore[attr-defined]
    names = ", ".join(kind.__name__ for kind in Scheduler.__subclasses__())
    raise InputError(f"scheduler: a {type(scheduler).__name__} is not supported; use one of {names}")
