"""InstantID, called as its authors' pipeline is, and what stands in for insightface and OpenCV around it."""

import json
import os
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from tandem.adapters import FaceAdapter
from tandem.arguments import CallOptions, Input
from tandem.errors import InputError, Unsupported
from tandem.files import find_file, text_of
from tandem.images import Picture, Pictures, as_picture, blank, encoded, from_pixels
from tandem.lib import _native
from tandem.pipeline import Pipeline
from tandem.progress_tracker import PipelineOutput
from tandem.request import Request
from tandem.values import StrPath, plain


class Face(TypedDict):
    embedding: NDArray[np.float32]
    kps: NDArray[np.float32]


def find_face(photo: Picture, instantid: StrPath) -> Face:
    """The largest face, as insightface finds it. `instantid` is the folder that has InstantID and antelopev2."""
    name = os.fspath(photo) if isinstance(photo, str | os.PathLike) else "the photo"
    face = json.loads(_native.find_face(encoded(as_picture(photo, "photo")), name, text_of(instantid)))
    return {"embedding": np.array(face["embedding"], np.float32), "kps": np.array(face["keypoints"], np.float32)}


def draw_kps(image_pil: Image.Image, kps: ArrayLike) -> Image.Image:
    """The picture that InstantID's ControlNet takes: five keypoints on black, at the size of `image_pil`."""
    face = {"embedding": [0], "keypoints": np.asarray(kps, float).tolist(), "size": image_pil.size}
    return from_pixels(_native.draw_face(json.dumps(face)))


def ready_face(embedding: Any) -> bytes:
    return json.dumps({"embedding": np.asarray(plain(embedding), float).ravel().tolist()}).encode()


def face_scale(scale: object) -> float:
    Request().require("face-scale", scale)
    return float(str(scale))


class StableDiffusionXLInstantIDPipeline(Pipeline):
    takes_controlnet = True

    def load_ip_adapter_instantid(
        self, model_ckpt: StrPath, image_emb_dim: int = 512, num_tokens: int = 16, scale: float = 0.5
    ) -> None:
        """The file itself says how many tokens it has."""
        request, file = Request(), find_file(model_ckpt)
        self._add_networks(request, file)
        self._open(request)
        with self._changing() as adapters:
            adapters.face = FaceAdapter(file, face_scale(scale), image_emb_dim)

    def set_ip_adapter_scale(self, scale: float | Sequence[float]) -> None:
        with self._changing() as adapters:
            adapters.face.scale = face_scale(scale)

    def __call__(
        self,
        prompt: str | Sequence[str] | None = None,
        *,
        image_embeds: ArrayLike | None = None,
        image: Pictures | None = None,
        controlnet_conditioning_scale: float = 1.0,
        ip_adapter_scale: float | None = None,
        num_inference_steps: int = 50,
        guidance_scale: float = 5.0,
        **options: Unpack[CallOptions],
    ) -> PipelineOutput:
        """`image` is from `draw_kps`. In place of it and `image_embeds`, `face=` and `pose=` take photos."""
        if (image_embeds is None) == (options.get("face") is None):
            raise InputError("InstantID needs either image_embeds, or a photo as face")
        if image_embeds is not None and image is None and options.get("pose") is None:
            raise InputError("image_embeds needs an image from draw_kps, or a photo as pose")
        request = self._request(num_inference_steps, guidance_scale)
        self._add_networks(request, self._adapters.face.file)
        request.set("face-scale", self._adapters.face.scale if ip_adapter_scale is None else ip_adapter_scale)
        request.set("pose-scale", controlnet_conditioning_scale)
        if image_embeds is not None:
            request.attach("face", ready_face(image_embeds), name="image_embeds")
        return self._draw(request, prompt, [] if image is None else [Input("keypoints", "image", image)], options)

    def _add_networks(self, request: Request, adapter: str) -> None:
        if not adapter:
            raise InputError("InstantID's adapter is not loaded; call load_ip_adapter_instantid first")
        controlnet, *others = self._controlnets()
        if others:
            raise Unsupported("controlnet: InstantID's pipeline takes only its own")
        request.set("instantid", adapter)
        request.native.instantid_controlnet = controlnet

    def _add_stand_ins(self, request: Request) -> None:
        if self._adapters.face.file:
            self._add_networks(request, self._adapters.face.file)
            request.attach("face", ready_face([0] * self._adapters.face.embedding_width))
            request.attach("keypoints", blank())
