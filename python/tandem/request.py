"""Fills in the engine's Request. Its own table of fields reads and checks each value, so no limit is written here."""

import os
import reprlib
from typing import Self

from tandem.errors import InputError
from tandem.lib import _native
from tandem.names import FIELDS

# The fields that a call takes under Tandem's own names, such as `seed` and `hires_scale`.
OWN_ARGUMENTS = {field.replace("-", "_"): field for field in _native.takes_a_file if field not in FIELDS}


class Request:
    def __init__(self, native: _native.Request | None = None) -> None:
        self.native = native or _native.Request()

    def copy(self) -> Self:
        return type(self)(_native.Request(self.native))

    def set(self, field: str, value: object, index: int = 0) -> None:
        """None leaves the field as it is. `index` picks an entry of a list of adapters."""
        if value is None:
            return
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        try:
            self.native.assign(field, text.encode(errors="surrogatepass"), index)
        except InputError as reason:
            raise InputError(f"{argument_for(field)} {reprlib.repr(value)}: {reason}") from None

    def require(self, field: str, value: object, index: int = 0) -> None:
        """For an argument whose default is the pipeline's, where None would give the command line's."""
        if value is None:
            raise InputError(f"{argument_for(field)} None: give a number, or leave it out")
        self.set(field, value, index)

    def attach(self, field: str, content: bytes, index: int = 0, name: str = "") -> None:
        self.native.attach(field, name or argument_for(field), content, index)
        if field == "mask":
            self.set("no-overlay", True)  # diffusers gives what the model drew.


def argument_for(field: str) -> str:
    return FIELDS.get(field, field.replace("-", "_"))
