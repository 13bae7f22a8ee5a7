"""From what diffusers' loaders are given, which is a path or a name on the hub, to what the engine opens."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from tandem.errors import Error, InputError
from tandem.lib import _native
from tandem.progress import ProgressBar
from tandem.values import StrPath, full_path

SHARD = re.compile(r"-\d+-of-\d+")


def text_of(source: object) -> str:
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise InputError(f"expected a path or a name on the hub, not {source!r:.60}")
    return os.fspath(source)


def path_of(name: str) -> Path:
    return Path(_native.miniature) if name == "miniature" else full_path(name)


def find_model(source: StrPath, subfolder: str | None = None, local_files_only: bool = False) -> str:
    name = text_of(source)
    path = path_of(name)
    if name == "miniature" and not subfolder:
        return name
    if path.exists() or not _native.is_hub_name(name):
        return str(path / (subfolder or ""))
    if subfolder:
        return str(find_network(name, subfolder, local_files_only))
    return cached_copy(name) if local_files_only else name


def find_network(name: str, subfolder: str, local_files_only: bool) -> Path:
    """Fetches a folder of a repository that holds one network."""

    rest: list[str] = []

    def choose(files: Sequence[str]) -> str:
        inside = [file for file in files if PurePosixPath(file).parent == PurePosixPath(subfolder)]
        for ending in (".fp16.safetensors", ".safetensors", ".bin"):
            if found := [file for file in inside if file.endswith(ending)]:
                chosen = min(found, key=len)
                if SHARD.search(chosen):
                    whole = SHARD.sub("", chosen)
                    rest[:] = [file for file in inside if SHARD.sub("", file) == whole or ".index." in file]
                return chosen
        raise InputError(f"{name} has no weights in {subfolder!r}")

    fetch(name, choose, local_files_only)
    for file in rest:
        find_file(name, file, local_files_only=local_files_only)
    return Path(find_file(name, "config.json", subfolder, local_files_only)).parent


def find_file(
    source: StrPath, weight_name: str | None = None, subfolder: str | None = None, local_files_only: bool = False
) -> str:
    """One file. Without `weight_name`, a folder or a repository must have only one that could be meant."""
    name = text_of(source)
    if name.startswith(("https://huggingface.co/", "https://hf.co/")):
        parts = unquote(urlsplit(name).path).strip("/").split("/")
        if parts[2:4] not in (["blob", "main"], ["resolve", "main"]):
            raise InputError(f"{name}: expected a link to a file on the main branch")
        name, weight_name = "/".join(parts[:2]), "/".join(parts[4:])
    folder = PurePosixPath(subfolder or "")

    def choose(files: Sequence[str]) -> str:
        if weight_name:
            found = [file for file in files if PurePosixPath(file) == folder / weight_name]
        else:
            inside = [file for file in files if PurePosixPath(file).parent == folder]
            found = [file for file in inside if file.endswith(".safetensors")]
            found = found or [file for file in inside if file.endswith((".bin", ".pt"))]
        if len(found) > 1:
            raise InputError(f"{name} has several files; choose one with weight_name: {', '.join(sorted(found))}")
        if not found:
            raise InputError(f"{name} has no {folder / (weight_name or '*.safetensors')}")
        return found[0]

    path = path_of(name)
    if path.is_dir():
        inside = (path / folder / (weight_name or "_")).parent
        return str(path / choose([os.path.relpath(file, path) for file in inside.glob("*") if file.is_file()]))
    if path.exists():
        return str(path)
    if not _native.is_hub_name(name) or (not weight_name and path.suffix in (".safetensors", ".bin", ".pt", ".ckpt")):
        raise InputError(f"{name}: there is no such file or folder")
    return fetch(name, choose, local_files_only)


def cached_copy(name: str) -> str:
    if folder := _native.cached(name):
        return folder
    raise InputError(f"local_files_only is set, and {name} is not in the hub's cache")


def fetch(name: str, choose: Callable[[Sequence[str]], str], local_files_only: bool) -> str:
    def from_the_cache() -> str:
        folder = Path(cached_copy(name))
        return str(folder / choose([str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()]))

    if local_files_only:
        return from_the_cache()
    try:
        with ProgressBar() as bar:
            return _native.fetch(name, choose, bar.download)
    except Error as failure:
        try:
            return from_the_cache()
        except InputError:
            raise failure from None
