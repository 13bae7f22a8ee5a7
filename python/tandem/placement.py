"""Where a model runs: accelerate's and PyTorch's spellings, turned into the text that the engine's options take."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, TypedDict

from tandem import nvidia
from tandem.errors import InputError
from tandem.lib import _native
from tandem.values import StrPath, full_path


class PlacementOptions(TypedDict, total=False):
    device_map: Mapping[str, object] | StrPath | int | None
    max_memory: Mapping[Any, int | str] | int | str | None
    offload_folder: StrPath | None
    no_split_module_classes: Sequence[str] | None
    torch_dtype: object
    dtype: object
    variant: str | None
    # Tandem's own, as on the command line.
    devices: Sequence[int] | int | str | None
    mode: str | None
    group_size: int | None
    slices: str | None
    link_limit: str | None


def precision_of(dtype: object) -> str:
    """torch.float16 is "fp16". Which there are is the engine's to say."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    match = re.match(r"(b?)float(\d+)", name)
    return f"{'bf' if match[1] else 'fp'}{match[2]}" if match else "" if dtype in (None, "auto") else name


def device_of(device: object) -> str | None:
    """What PyTorch would take for a device, as `--devices` writes it."""
    match = re.fullmatch(r"(cpu)(?::0)?|cuda|(?:cuda:)?(\d+)", str(device))
    return (match[1] or match[2] or "0") if match else None


def joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple | range) else "" if value is None else str(value)


@dataclass(frozen=True)
class Placement:
    """All that an engine is made from. Pipelines for which it is equal share one."""

    model: str = ""
    variant: str = ""
    precision: str = ""
    devices: str = ""
    slices: str = ""
    link_limit: str = ""
    max_memory: str = ""
    hardware: str = ""
    mode: str = ""
    device_map: str = ""
    group_size: int = 0
    no_split: tuple[str, ...] = ()
    offload_folder: str = ""

    def but(self, options: PlacementOptions) -> Self:
        """With those of the options that are not None."""
        folder, no_split = options.get("offload_folder"), options.get("no_split_module_classes") or ()
        changed = replace(
            self,
            variant=joined(options.get("variant")) or self.variant,
            precision=precision_of(options.get("torch_dtype") or options.get("dtype")) or self.precision,
            slices=joined(options.get("slices")) or self.slices,
            link_limit=joined(options.get("link_limit")) or self.link_limit,
            mode=joined(options.get("mode")) or self.mode,
            group_size=options.get("group_size") or self.group_size,
            no_split=tuple([no_split] if isinstance(no_split, str) else no_split) or self.no_split,
            offload_folder=str(full_path(folder)) if folder else self.offload_folder,
        )
        changed = changed._capped(options.get("max_memory"))._mapped(options.get("device_map"))
        changed = replace(changed, devices=joined(options.get("devices")) or changed.devices)
        changed.native()
        return changed

    def _capped(self, caps: object) -> Self:
        if not isinstance(caps, Mapping):
            return replace(self, max_memory=joined(caps) or self.max_memory)
        # As in accelerate, a card that has no cap is not used, nor one whose cap is 0. The disk has no cap here.
        kept = {key: cap for key, cap in caps.items() if key != "disk" and not re.fullmatch(r"0\D*", str(cap))}
        cards = joined([key for key in kept if key != "cpu"])
        if not cards and caps.keys() - {"cpu", "disk"}:
            raise InputError(f'max_memory {dict(caps)} leaves no card; for the CPU, pass device_map="cpu"')
        text = joined([f"{key}={cap}" for key, cap in kept.items()])
        return replace(self, max_memory=text, devices=cards or self.devices)

    def _mapped(self, device_map: object) -> Self:
        if isinstance(device_map, Mapping):
            return replace(self, device_map=json.dumps(dict(device_map), default=str))
        if device := device_of(device_map):
            return replace(self, devices=device, device_map="")
        if isinstance(device_map, str | os.PathLike) and os.path.isfile(full_path(device_map)):  # noqa: PTH113
            device_map = full_path(device_map)
        return replace(self, device_map=joined(device_map) or self.device_map)

    def moved(self, target: object) -> Self:
        """`target` is a device or a type, as for PyTorch's `to`."""
        device = device_of(target)
        if device is None:
            try:
                return self.but({"dtype": target})
            except InputError as reason:
                raise InputError(f"to({target!r}): expected cpu, cuda, cuda:N or a type ({reason})") from None
        if self.device_map or self.mode or self.group_size:
            raise InputError(f"to({target!r}): the pipeline has a device_map or a mode; call reset_device_map() first")
        if device != "cpu":
            capped = re.findall(r"(\d+)=", self.max_memory)
            if capped and device not in capped:
                raise InputError(f"to({target!r}): max_memory gives that card nothing")
            return replace(self, devices=device)
        return replace(self, devices=device, slices="", max_memory=joined(re.findall("cpu=[^,]*", self.max_memory)))

    def native(self) -> _native.Options:
        """It checks what can be checked without a device."""
        return _native.Options(**asdict(self))

    def for_devices(self) -> _native.Options:
        """The same, for what will load a back end."""
        if not self.hardware and "cpu" not in self.devices + self.slices:
            nvidia.preload()
        return self.native()
