"""Follows one call to its end, on the caller's thread: its progress, its callback and its pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tandem.engine import events_of
from tandem.errors import Unsupported
from tandem.images import from_pixels
from tandem.lib import _native
from tandem.progress import ProgressBar

OnStep = Callable[[int, float, dict[str, Any]], object]


@dataclass(frozen=True)
class PipelineOutput:
    images: Any
    """A list of PIL images, or with output_type="np" one array of floats."""
    seeds: list[int]
    devices: list[list[int]]
    """Those that made each image."""
    warnings: list[str]

    def __getitem__(self, key: int | str) -> Any:
        """As diffusers' outputs, it is also a mapping, and a tuple of the images alone."""
        return vars(self)[key] if isinstance(key, str) else (self.images,)[key]


class StepValues(dict[str, Any]):
    def __missing__(self, key: str) -> NoReturn:
        raise Unsupported(
            f"a callback cannot have {key!r}, which stays on the devices; "
            'callback_on_step_end_tensor_inputs=["preview"] gives small pictures'
        )


class ProgressTracker:
    def __init__(
        self, count: int, model: _native.Model, on_step: OnStep | None, previews: bool, bar: ProgressBar
    ) -> None:
        self._model, self._on_step, self._bar = model, on_step, bar
        self._timesteps: list[float] = []
        self._done = [0] * count
        self._previews: list[object] = [None] * count if previews else []
        self._told = 0

    def follow(self, call: _native.Call) -> list[_native.Picture]:
        pictures = []
        for event in events_of(call):
            if isinstance(event, _native.Start) and not self._timesteps:
                self._timesteps = self._model.timesteps(event.request)
            elif isinstance(event, _native.Steps):
                self._advance(event, call)
            elif isinstance(event, _native.Picture):
                pictures.append(event)
                if len(pictures) == len(self._done):
                    break
        return sorted(pictures, key=lambda picture: picture.index)

    def _advance(self, steps: _native.Steps, call: _native.Call) -> None:
        """Images go one after another or side by side, so a step of the call is one more for the average image."""
        self._done[steps.index] = steps.done
        if pixels := steps.preview:
            self._previews[steps.index] = from_pixels(pixels)
        while self._told < min(sum(self._done) // len(self._done), len(self._timesteps)):
            self._told += 1
            self._bar.steps(self._told, len(self._timesteps))
            self._call_back(self._told - 1)
            call.check()  # The devices may have finished, and the callback cancelled all the same.

    def _call_back(self, step: int) -> None:
        if self._on_step is None:
            return
        values = StepValues({"preview": list(self._previews)} if self._previews else {})
        returned = self._on_step(step, self._timesteps[step], values)
        for key in returned if isinstance(returned, dict) else ():
            if key != "preview":
                raise Unsupported(f"a callback cannot change {key!r}, because the devices do not wait for it")


def output_of(pictures: Sequence[_native.Picture], as_array: bool) -> PipelineOutput:
    images = [from_pixels(picture.image) for picture in pictures]
    for image, picture in zip(images, pictures, strict=True):
        image.info["parameters"] = picture.parameters
    return PipelineOutput(
        np.stack([np.asarray(image, np.float32) / 255 for image in images]) if as_array else images,
        [picture.request.seed or 0 for picture in pictures],
        [picture.devices for picture in pictures],
        list(dict.fromkeys(warning for picture in pictures for warning in picture.warnings)),
    )
