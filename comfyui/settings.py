"""The server's address and key. No node has an input for either, since inputs are saved in workflows and PNGs."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from .errors import TandemError

DEFAULT_URL = "http://127.0.0.1:7860"


@dataclass(frozen=True)
class Settings:
    url: str
    api_key: str = field(repr=False)


def settings_path() -> Path:
    """Not in ComfyUI's user folder, whose files its server hands to any caller."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "tandem" / "comfyui.json"


def read_settings() -> Settings:
    path = settings_path()
    saved = _read_file(path)
    url = _checked_url(saved.get("url", DEFAULT_URL), f'"url" in {path}')
    key = saved.get("api_key", "")
    if os.environ.get("TANDEM_URL"):
        saved_url, url = url, _checked_url(os.environ["TANDEM_URL"], "TANDEM_URL")
        if url != saved_url:
            key = ""  # It is another server's.
    key = (os.environ.get("TANDEM_API_KEY") or key).strip()
    # http.client would quote such a key in its own error.
    if not (key.isascii() and key.isprintable()):
        raise TandemError(f"the API key may have only printable ASCII; correct TANDEM_API_KEY or {path}")
    return Settings(url, key)


def _read_file(path: Path) -> dict[str, str]:
    expected = f'expected {{"url": "{DEFAULT_URL}", "api_key": "KEY"}}, or one of the two'
    try:
        saved = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise TandemError(f"{path}: {error}; {expected}") from None
    is_known = isinstance(saved, dict) and saved.keys() <= {"url", "api_key"}
    if not is_known or not all(isinstance(value, str) for value in saved.values()):
        raise TandemError(f"{path}: {expected}")
    return saved


def _checked_url(text: str, source: str) -> str:
    """The error does not quote it, as it may hold a password."""
    url = text.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isascii() or any(mark in url for mark in "@?# "):
        raise TandemError(f"{source}: expected an address such as {DEFAULT_URL}, with no user, password or query")
    return url
