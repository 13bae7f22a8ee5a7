"""What all pipelines share: loading, placing, calling and closing. What a call takes is each one's own business."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NoReturn, Self, Unpack

from tandem import schedulers
from tandem.adapters import AdapterMethods, Adapters
from tandem.arguments import CallOptions, Input, requests_for, wants_an_array, wants_previews
from tandem.engine import Engine
from tandem.errors import InputError
from tandem.files import find_file, find_model
from tandem.hardware import Plan
from tandem.lib import _native
from tandem.loading import LoadOptions, ModelParts, architecture_of
from tandem.parts import AutoencoderKL, CLIPVisionModelWithProjection, ControlNetModel, name_of
from tandem.placement import Placement
from tandem.progress import ProgressBar
from tandem.progress_tracker import PipelineOutput, ProgressTracker, output_of
from tandem.request import Request
from tandem.unsupported import ADVICE, FIXED, refuse_others
from tandem.values import StrPath, as_list


class Pipeline(AdapterMethods):
    """Any number of threads may call one. It takes no memory on a device until it is called or asked for its plan."""

    takes_controlnet: ClassVar[bool] = False
    _architecture: ClassVar[str] = "SDXL"
    _refused_options: ClassVar[frozenset[str]] = frozenset({"text_encoder", "text_encoder_2", "is_distilled"})
    _advice: ClassVar[Mapping[str, str]] = ADVICE

    def __init__(self, placement: Placement, options: LoadOptions, source: "Pipeline | None" = None) -> None:
        """Use `from_pretrained`, `from_single_file` or `from_pipe`."""
        refuse_others(
            options, LoadOptions.__annotations__.keys() - {"add_watermarker"} - self._refused_options, self._advice
        )
        self._placement = placement.but(options)
        self._lock = threading.RLock()
        self._engine: Engine | None = None
        self._calls: set[_native.Call] = set()
        self._quiet: bool = source._quiet if source else False
        self._adapters = source._adapters if source else Adapters()
        self._adapters_lock = threading.RLock()
        self._image_encoder = source._image_encoder if source else None
        if encoder := options.get("image_encoder"):
            self._image_encoder = name_of(encoder, CLIPVisionModelWithProjection, "image_encoder")
        self._parts: ModelParts = (source._parts if source else ModelParts()).but(options)
        inherited = source.controlnet if source and self.takes_controlnet else None
        self.controlnet: ControlNetModel | Sequence[ControlNetModel] | None = options.get("controlnet") or inherited
        if self.takes_controlnet and not self.controlnet:
            raise InputError(f"{type(self).__name__} needs controlnet=ControlNetModel.from_pretrained(...)")

        if (
            self._placement.devices
            or self._placement.slices
            or self._placement.device_map
            or self._placement.max_memory
        ):
            _native.devices(self._placement.for_devices())
        if (found := architecture_of(self._placement, self._parts)) != self._architecture:
            raise InputError(
                f"{self._placement.model} is a model of {found}, and {type(self).__name__} is for "
                f"{self._architecture}; DiffusionPipeline and the AutoPipeline classes choose the class that fits"
            )
        request = Request()
        for index, name in enumerate(self._controlnets()):
            request.set("controlnet", name, index)
        self._model = self._open(request)
        self._rescheduled = "", self._model
        self._own_scheduler = schedulers.models_own(self._model.scheduler_config)
        self.scheduler = options.get("scheduler") or (source.scheduler if source else self._own_scheduler)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: StrPath, **options: Unpack[LoadOptions]) -> Self:
        """From a folder, a file, a name on the hub or "miniature". It downloads what is missing, and reads headers."""
        model = find_model(pretrained_model_name_or_path, local_files_only=options.get("local_files_only", False))
        return cls(Placement(model), options)

    @classmethod
    def from_single_file(cls, pretrained_model_link_or_path: StrPath, **options: Unpack[LoadOptions]) -> Self:
        file = find_file(pretrained_model_link_or_path, local_files_only=options.get("local_files_only", False))
        return cls(Placement(file), options)

    @classmethod
    def from_pipe(cls, pipeline: "Pipeline", **options: Unpack[LoadOptions]) -> Self:
        """The same model, placement and adapters for another kind of call. The two share their weights."""
        return cls(pipeline._placement, options, pipeline)

    def _open(self, request: Request) -> _native.Model:
        self._parts.add_to(request)
        with ProgressBar(self._quiet) as bar:
            return _native.open(self._placement.native(), request.native, bar.download)

    def _model_under(self, scheduler_config: str) -> _native.Model:
        """The model knows its own timesteps, so another scheduler means opening it again. The latest is kept."""
        if not scheduler_config:
            return self._model
        config, model = self._rescheduled
        if config != scheduler_config:
            request = Request()
            request.native.scheduler_config = scheduler_config
            model = self._open(request)
            self._rescheduled = scheduler_config, model
        return model

    def _controlnets(self) -> list[str]:
        return [name_of(each, ControlNetModel, "controlnet") for each in as_list(self.controlnet or [])]

    @property
    def vae(self) -> AutoencoderKL:
        return self._parts.vae

    @vae.setter
    def vae(self, vae: AutoencoderKL) -> None:
        self._parts = replace(self._parts, vae=vae)

    @property
    def scheduler(self) -> schedulers.Scheduler:
        return self._scheduler

    @scheduler.setter
    def scheduler(self, scheduler: schedulers.Scheduler) -> None:
        adopted = schedulers.adopted(scheduler)
        self._model.check_scheduler(schedulers.json_of(adopted))
        self._scheduler: schedulers.Scheduler = adopted

    def to(self, *targets: object, device: object = None, dtype: object = None, torch_dtype: object = None) -> Self:
        """To "cuda:1", "cpu" or a type. "cuda" is the first card, whereas a pipeline that is never moved uses all."""
        placement = self._placement
        for target in (*targets, device, dtype, torch_dtype):
            placement = placement if target is None else placement.moved(target)
        _native.devices(placement.for_devices())
        return self._place(placement)

    def cuda(self) -> Self:
        return self.to("cuda")

    def reset_device_map(self) -> None:
        self._place(replace(self._placement, device_map="", mode="", group_size=0))

    def _place(self, placement: Placement) -> Self:
        with self._lock:
            if placement != self._placement:
                self.close()
                self._placement = placement
        return self

    @property
    def device(self) -> str:
        """The first of its devices, as PyTorch writes it. CPU slices are all "cpu"."""
        index, _, kind, *_ = _native.devices(self._placement.for_devices())[0]
        return f"cuda:{index}" if kind == "cuda" else kind

    def plan(self, *, width: int | None = None, height: int | None = None, num_images_per_prompt: int = 1) -> Plan:
        """What its devices would do for text to image. It opens them, and loads no weights."""
        request = self._usual_request()
        request.set("size", f"{width or self._model.side}x{height or self._model.side}")
        request.set("count", num_images_per_prompt)
        self._add_stand_ins(request)
        return Plan.from_json(self._native_engine().plan(request.native))

    def _usual_request(self) -> Request:
        return self._request(50, 5.0)

    def _add_stand_ins(self, request: Request) -> None:
        """Gives a request that is only planned the inputs that this kind of pipeline needs."""

    @property
    def hf_device_map(self) -> dict[str, int | str | list[list[int]] | dict[str, int]]:
        """Where each module goes for one image of the model's size. `device_map` takes it back."""
        return self.plan().device_map

    def _native_engine(self) -> _native.Engine:
        with self._lock:
            self._engine = Engine.acquire(self._placement, self)
            return self._engine.native

    def _request(self, steps: int, guidance: float) -> Request:
        request = Request()
        request.require("steps", steps)
        request.require("guidance", guidance)
        self._parts.add_to(request)
        scheduler = self.scheduler
        if scheduler.config != self._own_scheduler.config:
            request.native.scheduler_config = schedulers.json_of(scheduler)
        return request

    def _draw(
        self, request: Request, prompt: object, inputs: Sequence[Input], options: CallOptions, own_size: bool = True
    ) -> PipelineOutput:
        as_array, previews = wants_an_array(options), wants_previews(options)
        requests = requests_for(request, prompt, inputs, options, self._adapters, self._model.side, own_size)
        callback = options.get("callback_on_step_end")
        model = self._model_under(request.native.scheduler_config)
        count = sum(each.native.count for each in requests)
        with self._lock:
            call = self._native_engine().submit([each.native for each in requests], previews)
            self._calls.add(call)
        try:
            with ProgressBar(self._quiet) as bar:
                tracker = ProgressTracker(count, model, callback and partial(callback, self), previews, bar)
                output = output_of(tracker.follow(call), as_array)
        finally:
            call.cancel()
            self._calls.discard(call)
        return output if options.get("return_dict", True) else (output.images,)  # type: ignore[return-value]

    def cancel(self) -> None:
        """Makes each of this pipeline's calls in progress raise Cancelled. Any thread or callback may call it."""
        with self._lock:
            for call in list(self._calls):
                call.cancel()

    def close(self) -> None:
        """Cancels its calls and frees its memory, less what another pipeline shares. A later call loads again."""
        with self._lock:
            self.cancel()
            if self._engine:
                self._engine.release(self)
            self._engine = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __setattr__(self, name: str, value: object) -> None:
        """What diffusers would act on must not be kept and ignored."""
        if name in FIXED or (name == "controlnet" and not self.takes_controlnet):
            refuse_others({name: value}, ways_out=self._advice)
        if name == "_interrupt" and value:
            self.cancel()
        super().__setattr__(name, value)

    if not TYPE_CHECKING:  # A checker would take every name for an attribute.

        def __getattr__(self, name: str) -> NoReturn:
            advice = self._advice.get(name, "docs/from-diffusers.md lists what is missing")
            raise AttributeError(f"Tandem's {type(self).__name__} has no {name!r}; {advice}")

    def set_progress_bar_config(self, *, disable: bool | None = False, **_: object) -> None:
        self._quiet = bool(disable)

    def enable_model_cpu_offload(self, gpu_id: int | None = None, device: object = None) -> None:
        """The planner offloads what does not fit without being asked, so this only chooses a card, if one is named."""
        if gpu_id is not None or device is not None:
            self.to(device if gpu_id is None else gpu_id)

    enable_sequential_cpu_offload = enable_model_cpu_offload

    def _accept(self, *_: object, **__: object) -> None:
        """It has no effect: attention is always fused or in chunks, and the planner decides what saves memory."""

    enable_xformers_memory_efficient_attention = disable_xformers_memory_efficient_attention = _accept
    enable_attention_slicing = disable_attention_slicing = _accept
    enable_vae_slicing = disable_vae_slicing = enable_vae_tiling = disable_vae_tiling = _accept
    fuse_qkv_projections = unfuse_qkv_projections = enable_group_offload = upcast_vae = _accept
    maybe_free_model_hooks = remove_all_hooks = _accept
