"""Calls to a Tandem server's own API. It follows no redirect and uses no proxy, so the key goes to one address."""

import json
import queue
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from .errors import TandemError
from .settings import Settings, settings_path

Json = dict[str, Any]
Events = queue.Queue[tuple[str, Json]]

# Twice as long as the server lets an event stream be silent.
TIMEOUT_SECONDS = 30
MAX_UNREAD_EVENTS = 1024


class Client:
    def __init__(self, settings: Settings) -> None:
        self.url = settings.url
        self._address = urlsplit(settings.url)
        self._headers = {"User-Agent": "tandem-comfyui", "Content-Type": "application/json"}
        if settings.api_key:
            self._headers["Authorization"] = f"Bearer {settings.api_key}"

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        content = self.fetch(method, path, body)
        try:
            return json.loads(content)
        except ValueError:
            raise self._not_tandem("with no JSON") from None

    def fetch(self, method: str, path: str, body: Json | None = None) -> bytes:
        with self._connection() as connection, self._send(connection, method, path, body) as response:
            return response.read()

    @contextmanager
    def events(self) -> Iterator[Events]:
        """Every client's events from now on, by name. Some may be lost, and the stream may end unannounced."""
        events = Events(MAX_UNREAD_EVENTS)
        with self._connection() as connection:
            stream = connection.sock
            with self._send(connection, "GET", "/api/v1/events") as response:
                reader = threading.Thread(target=_read_events, args=(response, events), daemon=True)
                reader.start()
                try:
                    yield events
                finally:
                    with suppress(OSError):
                        stream.shutdown(socket.SHUT_RDWR)
                    reader.join()

    @contextmanager
    def _connection(self) -> Iterator[HTTPConnection]:
        kind = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        with closing(kind(self._address.netloc, timeout=TIMEOUT_SECONDS)) as connection:
            try:
                connection.connect()
                yield connection
            except (OSError, HTTPException) as error:
                raise TandemError(
                    f"the Tandem server at {self.url} does not answer ({error}); start `tandem serve`, "
                    f'or give its address as TANDEM_URL or as "url" in {settings_path()}'
                ) from None

    def _send(self, connection: HTTPConnection, method: str, path: str, body: Json | None = None) -> HTTPResponse:
        content = None if body is None else json.dumps(body).encode()
        # A server that refuses a large body may hang up before its end, and has still said why.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, self._address.path + path, content, self._headers)
        response = connection.getresponse()
        if response.status not in (HTTPStatus.OK, HTTPStatus.ACCEPTED):
            with response:
                raise self._refusal(response)
        return response

    def _refusal(self, response: HTTPResponse) -> TandemError:
        if response.status == HTTPStatus.UNAUTHORIZED:
            return TandemError(
                f"the Tandem server at {self.url} needs its API key, which is missing or wrong; "
                f'give it as TANDEM_API_KEY or as "api_key" in {settings_path()}'
            )
        try:
            return server_error(json.loads(response.read())["error"])
        except (ValueError, KeyError, TypeError):
            return self._not_tandem(f"{response.status} {response.reason}")

    def _not_tandem(self, answer: str) -> TandemError:
        return TandemError(f"{self.url} answers {answer}; check that it is the address that `tandem serve` printed")


def server_error(error: Json) -> TandemError:
    return TandemError(f"{error['message']} ({error['code']})")


def _read_events(response: HTTPResponse, events: Events) -> None:
    name = ""
    with suppress(OSError, HTTPException, ValueError):
        for line in response:
            key, _, value = line.decode().partition(":")
            if key == "event":
                name = value.strip()
            elif key == "data":
                with suppress(queue.Full):
                    events.put_nowait((name, json.loads(value)))
