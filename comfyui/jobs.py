"""Runs requests on the server to their end. It knows nothing of ComfyUI or of tensors."""

import base64
import queue
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from .client import Client, Events, Json, server_error
from .errors import TandemError

JOBS = "/api/v1/jobs"
# How long an interrupt may go unnoticed while the server is silent.
INTERRUPT_SECONDS = 0.1
# Events can be lost, so the job that is awaited is also asked for this often.
POLL_SECONDS = 2


class Observer(Protocol):
    """Either method may raise, which cancels the jobs."""

    def check_interrupt(self) -> None: ...

    def show_progress(self, done: int, total: int, preview: bytes | None) -> None: ...


@dataclass
class Result:
    files: list[bytes]
    warnings: list[str]


def run_jobs(client: Client, requests: Iterable[Json], observer: Observer) -> Result:
    """All are queued at once, for the server to spread over its cards. If one fails, the rest are cancelled."""
    batch = _Batch(client, observer)
    try:
        with client.events() as events:
            for request in requests:
                observer.check_interrupt()
                batch.submit(request)
            batch.wait(events)
    except BaseException:
        batch.cancel()
        raise
    return batch.download()


class _Batch:
    def __init__(self, client: Client, observer: Observer) -> None:
        self._client = client
        self._observer = observer
        self._jobs: dict[str, Json] = {}
        self._steps_done: dict[tuple[str, int], int] = {}
        self._steps_each = 0

    def submit(self, request: Json) -> None:
        self._note_job(self._client.call("POST", JOBS, request))

    def wait(self, events: Events) -> None:
        polled = time.monotonic()
        while unfinished := self._unfinished():
            self._observer.check_interrupt()
            with suppress(queue.Empty):
                name, event = events.get(timeout=INTERRUPT_SECONDS)
                if name == "job" and event["id"] in unfinished:
                    self._note_job(event)
                elif name == "progress" and event["id"] in unfinished:
                    self._note_progress(event)
            if time.monotonic() - polled > POLL_SECONDS:
                self._note_job(self._client.call("GET", f"{JOBS}/{unfinished[0]}"))
                if unfinished[0] in self._unfinished():
                    polled = time.monotonic()
        if self._steps_each:
            self._observer.show_progress(self._total_steps(), self._total_steps(), None)

    def cancel(self) -> None:
        # The error that led here is the one to show. The last go first, so that none starts in place of another.
        with suppress(TandemError):
            for job_id in reversed(self._unfinished()):
                self._client.call("POST", f"{JOBS}/{job_id}/cancel")

    def download(self) -> Result:
        files = []
        for job in self._jobs.values():
            for image in sorted(job["images"], key=lambda image: image["index"]):
                self._observer.check_interrupt()
                files.append(self._client.fetch("GET", image["url"]))
        warnings = dict.fromkeys(warning for job in self._jobs.values() for warning in job["warnings"])
        return Result(files, list(warnings))

    def _unfinished(self) -> list[str]:
        return [job_id for job_id, job in self._jobs.items() if job["status"] in ("queued", "running")]

    def _total_steps(self) -> int:
        return self._steps_each * sum(job["count"] for job in self._jobs.values())

    def _note_job(self, job: Json) -> None:
        self._jobs[job["id"]] = job
        if job["status"] == "cancelled":
            raise TandemError(f"job {job['id']} was cancelled on the Tandem server; run the workflow again")
        if job["status"] == "failed":
            raise server_error(job["error"])

    def _note_progress(self, event: Json) -> None:
        self._steps_each = event["steps"]
        self._steps_done[event["id"], event["index"]] = event["done"]
        preview = base64.b64decode(event["preview"].partition(",")[2]) if "preview" in event else None
        self._observer.show_progress(sum(self._steps_done.values()), self._total_steps(), preview)
