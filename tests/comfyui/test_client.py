"""The parts of the node pack that need neither ComfyUI nor PyTorch: its settings, and its calls to a real server."""

import importlib
import sys
import threading
import types
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from comfy_server import KEY, PACK, write_settings
from serving import ENDLESS, JOBS, SMALL, Server, pixels

# A package without the pack's __init__.py, which imports ComfyUI.
sys.modules["pack"] = types.ModuleType("pack")
sys.modules["pack"].__path__ = [str(PACK)]
client, errors, jobs, settings = (
    importlib.import_module(f"pack.{name}") for name in ("client", "errors", "jobs", "settings")
)


class Observer:
    def __init__(self, on_progress=lambda: None):
        self.on_progress = on_progress

    def check_interrupt(self):
        pass

    def show_progress(self, done, total, preview):
        self.on_progress()


def client_of(url, key=KEY):
    return client.Client(settings.Settings(url, key))


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in ("TANDEM_URL", "TANDEM_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def test_the_environment_wins_over_the_file(config, monkeypatch):
    assert settings.read_settings() == settings.Settings("http://127.0.0.1:7860", "")
    write_settings(config, url="https://one.test/tandem/", api_key="saved")
    assert settings.read_settings() == settings.Settings("https://one.test/tandem", "saved")
    monkeypatch.setenv("TANDEM_API_KEY", "given\n")
    assert settings.read_settings() == settings.Settings("https://one.test/tandem", "given")


@pytest.mark.parametrize(("url", "key"), [("http://one.test", "saved"), ("http://two.test", "")])
def test_the_files_key_is_only_for_the_files_address(config, monkeypatch, url, key):
    write_settings(config, url="http://one.test/", api_key="saved")
    monkeypatch.setenv("TANDEM_URL", url)
    assert settings.read_settings() == settings.Settings(url, key)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"api_key": "SECRET"', "line 1"),
        ('["SECRET"]', "expected {"),
        ('{"key": "SECRET"}', "expected {"),
        ('{"url": 7860}', "expected {"),
        ('{"api_key": "SECRET\\nmore"}', "printable ASCII"),
        ('{"url": "one.test:7860"}', "expected an address"),
        ('{"url": "http://one.test:SECRET"}', "expected an address"),
        ('{"url": "http://me:SECRET@one.test"}', "no user, password or query"),
    ],
)
def test_bad_settings_are_named_and_not_quoted(config, text, message):
    path = write_settings(config)
    path.write_text(text)
    with pytest.raises(errors.TandemError, match=message) as caught:
        settings.read_settings()
    assert str(path) in str(caught.value)
    assert "SECRET" not in str(caught.value)


def test_jobs_end_even_if_every_event_is_lost(server, expected, monkeypatch):
    monkeypatch.setattr(client, "_read_events", lambda response, events: None)
    result = jobs.run_jobs(client_of(server.url), [SMALL | {"count": 2}, SMALL | {"seed": 9}], Observer())
    np.testing.assert_array_equal([pixels(file) for file in result.files], expected(**SMALL, count=3))


def test_a_refused_request_cancels_those_before_it(server):
    with pytest.raises(errors.TandemError, match="unknown_model"):
        jobs.run_jobs(client_of(server.url), [ENDLESS, SMALL | {"model": "absent"}], Observer())
    (latest,) = server.get(f"{JOBS}?limit=1")["jobs"]
    assert server.ended(latest["id"])["status"] == "cancelled"


@pytest.mark.parametrize(("key", "message"), [(KEY, "too_large"), ("wrong", "needs its API key")])
def test_a_body_past_the_limit_gets_the_servers_reason(server, key, message):
    with pytest.raises(errors.TandemError, match=message):
        client_of(server.url, key).call("POST", JOBS, SMALL | {"image": "A" * 2**26})


def test_a_server_that_dies_during_a_job(tmp_path):
    with Server(tmp_path, "--devices=cpu") as server, pytest.raises(errors.TandemError, match="does not answer"):
        jobs.run_jobs(client_of(server.url), [ENDLESS], Observer(server.kill))


@contextmanager
def other_program(status):
    """Its address, and the paths that it was asked for."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(status)
            self.send_header("Location", "/moved")
            self.end_headers()
            self.wfile.write(b"<html>")

    with HTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{other.server_port}", paths
        finally:
            other.shutdown()


@pytest.mark.parametrize("status", [200, 307, 404])
def test_another_program_is_named_and_its_redirect_is_not_followed(status):
    with other_program(status) as (url, paths), pytest.raises(errors.TandemError, match="`tandem serve` printed"):
        client_of(f"{url}/prefix").call("GET", "/api/v1/models")
    assert paths == ["/prefix/api/v1/models"]
