"""ComfyUI's tensors as files, and back. An IMAGE is [batch, height, width, channels] and a MASK has no channels.

Both run from 0 to 1, and a mask's 1 is what to repaint.
"""

import base64
import io

import numpy as np
import torch
from PIL import Image

from .errors import TandemError

# The file is sent once, mostly over loopback, so a harder squeeze would cost more time than it saves.
PNG_COMPRESSION = 1


def encode_image(image: torch.Tensor) -> str:
    """One of a batch, as base64. Alpha is dropped, as ComfyUI's VAE Encode drops it."""
    return _encode(image[..., :3].squeeze(-1))


def encode_mask(mask: torch.Tensor, image: torch.Tensor) -> str:
    """It is stretched over the image, as ComfyUI's samplers stretch it. Load Image's empty mask is always 64x64."""
    return _encode(torch.nn.functional.interpolate(mask[None, None].float(), image.shape[:2], mode="bilinear")[0, 0])


def decode_batch(files: list[bytes]) -> torch.Tensor:
    images = [decode(file) for file in files]
    if len({image.size for image in images}) > 1:
        raise TandemError("The pictures differ in size, so they cannot be one batch. Use a node for each size.")
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).float().div_(255)


def decode(file: bytes) -> Image.Image:
    with Image.open(io.BytesIO(file)) as image:
        return image.convert("RGB")


def _encode(values: torch.Tensor) -> str:
    levels = (values.detach().float().clamp(0, 1) * 255).round().to("cpu", torch.uint8)
    file = io.BytesIO()
    Image.fromarray(levels.numpy()).save(file, "PNG", compress_level=PNG_COMPRESSION)
    return base64.b64encode(file.getvalue()).decode()
