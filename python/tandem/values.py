"""The forms that many arguments share: a path, and one value or a list of them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from tandem.errors import InputError

Item = TypeVar("Item")
StrPath: TypeAlias = str | os.PathLike[str]


def full_path(path: StrPath) -> Path:
    """The working folder may change before the engine reads it."""
    return Path(path).expanduser().absolute()


def plain(value: Any) -> Any:
    """NumPy's and PyTorch's numbers and arrays as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def listed(value: Item | Sequence[Item], count: int, argument: str) -> list[Item]:
    """One value for each of `count` things, from one for all or from a list."""
    if not isinstance(value, list | tuple):
        return [value] * count  # type: ignore[list-item]
    if len(value) != count:
        raise InputError(f"{argument} has {len(value)} values; expected one{f', or {count}' if count > 1 else ''}")
    return list(value)


def as_list(value: Item | Sequence[Item]) -> list[Item]:
    return list(value) if isinstance(value, list | tuple) else [value]  # type: ignore[list-item]
