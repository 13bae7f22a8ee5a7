"""Turns a node's inputs into the server's requests: one for each picture of the batches that come in."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .client import Json
from .errors import TandemError
from .pictures import encode_image, encode_mask

# The server's limit for one job. Here it holds for a node's jobs together, whose pictures make one tensor.
MAX_PICTURES = 256


@dataclass(frozen=True)
class Control:
    fields: Json
    images: torch.Tensor


def size_of(width: int, height: int) -> str | None:
    if bool(width) != bool(height):
        raise TandemError(f"width {width} and height {height}: set both, or leave both at 0 for the default size")
    return f"{width}x{height}" if width else None


def parse_options(text: str) -> Json:
    expected = 'expected a JSON object, such as {"hires-scale": 1.5}'
    try:
        options = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise TandemError(f"options: {error}; {expected}") from None
    if not isinstance(options, dict):
        raise TandemError(f"options: {expected}")
    return options


def make_requests(
    fields: Json,
    options: Json,
    images: torch.Tensor | None,
    masks: torch.Tensor | None,
    controls: tuple[Control, ...],
    references: tuple[torch.Tensor, ...],
) -> Iterator[Json]:
    """The seeds run on from one request to the next, so that no two pictures share one."""
    batches = {f"control image {number}": control.images for number, control in enumerate(controls, 1)}
    if images is not None:
        batches["image"] = images
    if masks is not None:
        if images is None:
            raise TandemError("a mask needs an image; connect one, or disconnect the mask")
        batches["mask"] = masks = masks.reshape(-1, *masks.shape[-2:])
    length = _common_length(batches)
    if length * fields["count"] > MAX_PICTURES:
        raise TandemError(
            f"a batch of {length} with a batch_size of {fields['count']} makes {length * fields['count']} pictures, "
            f"and the most is {MAX_PICTURES}; make either smaller"
        )
    if references:
        fields = fields | {"reference": [{"image": encode_image(reference)} for reference in references]}

    for index in range(length):
        request = fields | {"seed": fields["seed"] + index * fields["count"]}
        if images is not None:
            request["image"] = encode_image(_pick(images, index))
            if masks is not None:
                request |= {"mask": encode_mask(_pick(masks, index), images[0]), "mask-mode": "white"}
        if controls:
            request["controlnet"] = [
                control.fields | {"image": encode_image(_pick(control.images, index))} for control in controls
            ]
        for name in options:
            if name.lower().replace("_", "-") in request:
                raise TandemError(f'options: the node\'s own inputs set "{name}"; take it out of the options')
        yield request | options


def _common_length(batches: dict[str, torch.Tensor]) -> int:
    lengths = {len(batch) for batch in batches.values()} - {1}
    if len(lengths) > 1 or 0 in lengths:
        found = ", ".join(f"{name} has {len(batch)}" for name, batch in batches.items())
        raise TandemError(f"each batch must have one picture, or as many as the others: {found}")
    return max(lengths, default=1)


def _pick(batch: torch.Tensor, index: int) -> torch.Tensor:
    return batch[index if len(batch) > 1 else 0]
