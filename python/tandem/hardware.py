"""The devices, and what would go where on them. Neither loads a weight."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar, Unpack

from tandem.files import find_model
from tandem.lib import _native
from tandem.placement import Placement, PlacementOptions, joined
from tandem.progress import ProgressBar
from tandem.request import Request
from tandem.unsupported import refuse_others
from tandem.values import StrPath

Record = TypeVar("Record", "Plan", "DevicePlan", "Mesh")


@dataclass(frozen=True)
class Device:
    id: int
    name: str
    kind: str
    """Either cuda or cpu."""
    nvidia_smi_index: int | None
    total_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class DevicePlan:
    id: int
    name: str
    limit_bytes: int
    planned_bytes: int
    resident_weight_bytes: int
    streamed_bytes_per_step: int
    link_bytes_per_second: int
    rates_are_estimates: bool


@dataclass(frozen=True)
class Mesh:
    """How a group's devices share a step: by CFG branches, by bands of rows and by shards of the denoiser."""

    cfg: int
    rows: int
    stages: int


@dataclass(frozen=True)
class Plan:
    """What `tandem plan --json` prints."""

    groups: list[list[int]]
    strategy: str
    device_map: dict[str, int | str | list[list[int]] | dict[str, int]]
    seconds_per_image: float
    devices: list[DevicePlan]
    reasons: list[str]
    mesh: Mesh

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        values = json.loads(text)
        planned = [record(DevicePlan, device) for device in values["devices"]]
        return record(Plan, values | {"devices": planned, "mesh": record(Mesh, values["mesh"])})


def record(kind: type[Record], values: dict[str, Any]) -> Record:
    return kind(**{field.name: values[field.name] for field in fields(kind)})


def devices(slices: str | None = None) -> list[Device]:
    """Every GPU, or where there is none the CPU. It takes no memory on them."""
    return [Device(*device) for device in _native.devices(Placement(slices=joined(slices)).for_devices())]


def plan(
    model: StrPath = "stabilityai/stable-diffusion-xl-base-1.0",
    *,
    hardware: Sequence[str] | str | None = None,
    width: int | None = None,
    height: int | None = None,
    num_inference_steps: int = 50,
    guidance_scale: float = 5.0,
    num_images_per_prompt: int = 1,
    **options: Unpack[PlacementOptions],
) -> Plan:
    """What a pipeline with these options would do for such a call, here or on `hardware` such as "8GiB,rtx3060".

    It reads only configs and headers, and raises DoesNotFit where nothing fits. One side alone means a square.
    """
    known = PlacementOptions.__annotations__
    refuse_others(options, known)
    placement = replace(Placement(find_model(model)).but(options), hardware=joined(hardware))
    request = Request()
    if width or height:
        request.set("size", f"{width or height}x{height or width}")
    request.set("steps", num_inference_steps)
    request.set("guidance", guidance_scale)
    request.set("count", num_images_per_prompt)
    with ProgressBar() as bar:
        return Plan.from_json(_native.plan(placement.for_devices(), request.native, bar.download))
