"""diffusers' methods for LoRAs, IP-Adapters and textual inversions. They only keep names, for each call to send."""

import copy
import itertools
import numbers
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import ClassVar, TypeAlias

from tandem.errors import InputError, Unsupported
from tandem.files import find_file, find_model
from tandem.request import Request
from tandem.unsupported import refuse_others
from tandem.values import StrPath, as_list, listed, plain

Weight: TypeAlias = float | Mapping[str, float]


@dataclass
class Lora:
    file: str
    denoiser_scale: float = 1
    text_scale: float = 1


@dataclass
class IpAdapter:
    file: str
    encoder: str | None
    scale: float = 1


@dataclass
class FaceAdapter:
    file: str = ""
    scale: float = 0.5
    embedding_width: int = 512


@dataclass
class Adapters:
    loras: dict[str, Lora] = field(default_factory=dict)
    active: list[str] = field(default_factory=list)
    enabled: bool = True
    fused: dict[str, Lora] = field(default_factory=dict)
    """As in diffusers, these stay when the LoRAs are unloaded."""
    image_prompts: list[IpAdapter] = field(default_factory=list)
    embeddings: dict[str, str] = field(default_factory=dict)
    """Files, by their words."""
    face: FaceAdapter = field(default_factory=FaceAdapter)
    """Only InstantID's pipeline sends it."""

    def add_to(self, request: Request, scale: float = 1) -> None:
        loose = [self.loras[name] for name in self.active if self.enabled and name not in self.fused]
        scaled = [Lora(lora.file, lora.denoiser_scale * scale, lora.text_scale * scale) for lora in loose]
        fused = [lora for name, lora in self.fused.items() if self.enabled or name not in self.loras]
        for index, lora in enumerate([*fused, *scaled]):
            request.set("lora", lora.file, index)
            request.set("lora-scale", lora.denoiser_scale, index)
            request.set("lora-text-scale", lora.text_scale, index)
        for index, adapter in enumerate(self.image_prompts):
            request.set("ip-adapter", adapter.file, index)
            request.set("ip-encoder", adapter.encoder, index)
            request.set("ip-scale", adapter.scale, index)


class AdapterMethods:
    _lora_components: ClassVar[tuple[str, ...]] = ("unet", "text_encoder", "text_encoder_2")
    """The denoiser, and then the text encoders."""
    _adapters: Adapters
    _adapters_lock: threading.RLock
    _image_encoder: str | None

    def _open(self, request: Request) -> object:
        raise NotImplementedError

    @contextmanager
    def _changing(self) -> Iterator[Adapters]:
        """A change that fails leaves no trace, and a call on another thread never sees half of one."""
        with self._adapters_lock:
            changed = copy.deepcopy(self._adapters)
            yield changed
            changed.add_to(Request())
            self._adapters = changed

    def load_lora_weights(
        self,
        pretrained_model_name_or_path_or_dict: StrPath,
        adapter_name: str | None = None,
        *,
        weight_name: str | None = None,
        subfolder: str | None = None,
        local_files_only: bool = False,
        hotswap: bool = False,
        **others: object,
    ) -> None:
        """As in diffusers, it becomes the only active one. `set_adapters` combines several."""
        refuse_others(others)
        with self._changing() as adapters:
            taken = adapters.loras | adapters.fused
            name = adapter_name or next(n for i in itertools.count() if (n := f"default_{i}") not in taken)
            if name in adapters.loras and not hotswap:
                raise InputError(f"adapter_name {name!r} is taken; choose another, or call delete_adapters first")
            if name in adapters.fused:
                adapters.fused[f"{name} {len(adapters.fused)}"] = adapters.fused.pop(name)
            file = find_file(pretrained_model_name_or_path_or_dict, weight_name, subfolder, local_files_only)
            request = Request()
            request.set("lora", file)
            self._open(request)
            if name not in adapters.loras:
                adapters.active = [name]
            adapters.loras[name] = replace(adapters.loras.get(name, Lora(file)), file=file)

    def _loaded(self, names: str | Sequence[str]) -> list[str]:
        chosen: list[str] = as_list(names)
        for name in chosen:
            if chosen.count(name) > 1:
                raise InputError(f"the adapter {name!r} is named twice")
            if name not in self._adapters.loras:
                raise InputError(f"there is no adapter {name!r}; those loaded are {list(self._adapters.loras)}")
        return chosen

    def set_adapters(
        self, adapter_names: str | Sequence[str], adapter_weights: Weight | Sequence[Weight | None] | None = None
    ) -> None:
        """A weight is a number, or one for each component: {"unet": x, "text_encoder": y, "text_encoder_2": y}."""
        with self._changing() as adapters:
            adapters.active = self._loaded(adapter_names)
            weights: list[Weight | None] = listed(plain(adapter_weights), len(adapters.active), "adapter_weights")
            for name, weight in zip(adapters.active, weights, strict=True):
                scales = scales_of(1 if weight is None else weight, self._lora_components)
                adapters.loras[name] = Lora(adapters.loras[name].file, *scales)

    def get_active_adapters(self) -> list[str]:
        return list(self._adapters.active)

    def delete_adapters(self, adapter_names: str | Sequence[str]) -> None:
        with self._changing() as adapters:
            gone = self._loaded(adapter_names)
            adapters.loras = {name: lora for name, lora in adapters.loras.items() if name not in gone}
            adapters.active = [name for name in adapters.active if name not in gone]

    def unload_lora_weights(self) -> None:
        self.delete_adapters(list(self._adapters.loras))
        self.enable_lora()

    def enable_lora(self) -> None:
        with self._changing() as adapters:
            adapters.enabled = True

    def disable_lora(self) -> None:
        with self._changing() as adapters:
            adapters.enabled = False

    def fuse_lora(
        self,
        *,
        lora_scale: float = 1.0,
        adapter_names: Sequence[str] | None = None,
        safe_fusing: bool = False,
        **others: object,
    ) -> None:
        """LoRAs are always merged, so this gains no speed. It fixes their scale, and keeps them past an unload."""
        refuse_others(others)
        with self._changing() as adapters:
            for name in self._loaded(adapter_names or adapters.active):
                lora = adapters.loras[name]
                adapters.fused.setdefault(
                    name, Lora(lora.file, lora.denoiser_scale * lora_scale, lora.text_scale * lora_scale)
                )

    def unfuse_lora(self) -> None:
        with self._changing() as adapters:
            adapters.fused = {}

    def load_ip_adapter(
        self,
        pretrained_model_name_or_path_or_dict: StrPath | Sequence[StrPath],
        subfolder: str | Sequence[str] | None,
        weight_name: str | Sequence[str],
        image_encoder_folder: str | None = "image_encoder",
        *,
        local_files_only: bool = False,
        **others: object,
    ) -> None:
        """They take the place of any that were loaded."""
        refuse_others(others)
        names: list[str] = as_list(weight_name)
        sources: list[StrPath] = listed(pretrained_model_name_or_path_or_dict, len(names), "the path")
        folders: list[str] = listed(subfolder or "", len(names), "subfolder")
        encoder = self._image_encoder
        if not encoder and image_encoder_folder:
            inside = PurePosixPath("" if "/" in image_encoder_folder else folders[0], image_encoder_folder)
            encoder = find_model(sources[0], str(inside), local_files_only)
        with self._changing() as adapters:
            adapters.image_prompts = [
                IpAdapter(find_file(source, name, folder, local_files_only), encoder)
                for source, name, folder in zip(sources, names, folders, strict=True)
            ]
            request = Request()
            Adapters(image_prompts=adapters.image_prompts).add_to(request)
            self._open(request)

    def set_ip_adapter_scale(self, scale: float | Sequence[float]) -> None:
        with self._changing() as adapters:
            scales: list[float] = listed(scale, len(adapters.image_prompts), "scale")
            for adapter, each in zip(adapters.image_prompts, scales, strict=True):
                adapter.scale = each

    def unload_ip_adapter(self) -> None:
        with self._changing() as adapters:
            adapters.image_prompts = []

    def load_textual_inversion(
        self,
        pretrained_model_name_or_path: StrPath,
        token: str | None = None,
        *,
        weight_name: str | None = None,
        subfolder: str | None = None,
        local_files_only: bool = False,
        **others: object,
    ) -> None:
        """One file with `clip_l` and `clip_g` serves both encoders. Without `token`, its name stands for it."""
        refuse_others(others)
        file = find_file(pretrained_model_name_or_path, weight_name, subfolder, local_files_only)
        word = token or Path(file).stem
        if not isinstance(word, str):
            raise InputError(f"token {token!r}: expected one string; call load_textual_inversion once for each file")
        request = Request()
        request.set("embedding", file)
        request.set("embedding-word", word)
        request.set("prompt", word)
        request.set("literal", True)
        self._open(request)
        with self._changing() as adapters:
            adapters.embeddings[word] = file

    def unload_textual_inversion(self) -> None:
        with self._changing() as adapters:
            adapters.embeddings = {}


def scales_of(weight: Weight, components: Sequence[str]) -> tuple[float, float]:
    if not isinstance(weight, Mapping):
        return float(weight), float(weight)
    scales: dict[str, float] = dict.fromkeys(components, 1) | dict(weight)
    denoiser, *encoders = scales.values()
    is_plain = len(scales) == len(components) and all(isinstance(scale, numbers.Real) for scale in scales.values())
    if not is_plain or len(set(encoders)) > 1:
        names = " and ".join(map(repr, components[1:]))
        raise Unsupported(f"adapter_weights {weight}: a LoRA has one scale for {components[0]!r}, and one for {names}")
    return denoiser, encoders[0]
