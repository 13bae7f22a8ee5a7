"""The server's names, for dropdowns. ComfyUI asks often and on its event loop, so this never fails or waits long."""

import logging
import math
import threading
import time

from .client import Client, Json
from .errors import TandemError
from .settings import read_settings

# One listing of ComfyUI's nodes, or one check of a workflow, asks many times within this.
FRESH_SECONDS = 2
# An answer that takes longer is kept for the next listing.
WAIT_SECONDS = 2


class Choices:
    def __init__(self) -> None:
        self._lists: Json = {}
        self._problem = ""
        self._fetched = -math.inf
        self._fetching = threading.Lock()

    def names(self, kind: str) -> list[str]:
        """A list of /api/v1/models. While the server is down, it is the last one seen."""
        if time.monotonic() - self._fetched > FRESH_SECONDS and self._fetching.acquire(blocking=False):
            fetcher = threading.Thread(target=self._fetch, daemon=True)
            fetcher.start()
            fetcher.join(WAIT_SECONDS)
        return [entry if isinstance(entry, str) else entry["name"] for entry in self._lists.get(kind, [])]

    def _fetch(self) -> None:
        try:
            self._lists = Client(read_settings()).call("GET", "/api/v1/models")
            self._problem = ""
        except TandemError as error:
            if str(error) != self._problem:
                logging.warning("Tandem: no list of models, since %s", error)
            self._problem = str(error)
        finally:
            self._fetched = time.monotonic()
            self._fetching.release()
