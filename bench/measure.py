"""Runs Tandem and reads its report, and watches a program's memory from outside. It chooses no workload."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROMPT = "a lighthouse on a cliff in a storm, oil painting"
NEGATIVE = "blurry"
POLL_SECONDS = 0.01


class Card:
    """One GPU as its driver sees it, numbered as in nvidia-smi. Needs the package nvidia-ml-py."""

    def __init__(self, index: int = 0) -> None:
        import pynvml  # Here, so that CPU benchmarks run without it.

        pynvml.nvmlInit()
        self._nvml = pynvml
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self.name = f"{pynvml.nvmlDeviceGetName(self._handle)}, driver {pynvml.nvmlSystemGetDriverVersion()}"

    def select(self) -> None:
        """Make it the only card that child processes see."""
        os.environ["CUDA_VISIBLE_DEVICES"] = self._nvml.nvmlDeviceGetUUID(self._handle)

    def used_bytes(self) -> int:
        return self._nvml.nvmlDeviceGetMemoryInfo(self._handle).used

    def busy_percent(self) -> int:
        """The share of the driver's latest sampling period in which a kernel was running."""
        return self._nvml.nvmlDeviceGetUtilizationRates(self._handle).gpu


@contextmanager
def watch(card: Card | None) -> Iterator[list[int]]:
    """Samples of the card's used memory, from the start of the block to its end. Empty without a card."""
    if card is None:
        yield []
        return
    samples = [card.used_bytes()]
    done = threading.Event()

    def poll() -> None:
        while not done.wait(POLL_SECONDS):
            samples.append(card.used_bytes())

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
    samples.append(card.used_bytes())


@dataclass(frozen=True)
class Memory:
    """A process's peaks. Resident memory counts mapped files, and GPU memory counts the CUDA context."""

    peak_resident_bytes: int
    peak_gpu_bytes: int | None


def finish(process: subprocess.Popen[str], card: Card | None) -> Memory:
    """Wait for a process that has the card to itself, and raise if it fails."""
    with watch(card) as samples:
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    # The least sample is the card without the process: before it made a context, or after it ended.
    return Memory(usage.ru_maxrss * 1024, max(samples) - min(samples) if samples else None)


@dataclass(frozen=True)
class Generation:
    report: dict[str, Any]
    """What `--report` wrote."""
    first_image_seconds: float
    """From launch until the first PNG was written."""
    memory: Memory
    first_png: bytes

    @property
    def image_seconds(self) -> list[float]:
        return [image["seconds"] for image in self.report["images"]]


def generate(tandem: Path, model: Path, options: Sequence[str], card: Card | None = None) -> Generation:
    """Run `tandem generate` once, with a prompt and a negative prompt, and keep only its first image."""
    with tempfile.TemporaryDirectory() as folder:
        report_file = Path(folder, "report.json")
        prompt = [] if "--prompts" in options else [PROMPT]
        command = [str(tandem.absolute()), "generate", *prompt, "--negative", NEGATIVE, "--seed", "0"]
        command += ["--model", str(model), "-o", folder, "--report", str(report_file), *options]
        start = time.time()
        memory = finish(subprocess.Popen(command, stdout=subprocess.DEVNULL, text=True), card)
        report = json.loads(report_file.read_text())
        first_written = min(Path(image["path"]).stat().st_mtime for image in report["images"])
        first_png = Path(report["images"][0]["path"]).read_bytes()
    return Generation(report, first_written - start, memory, first_png)
