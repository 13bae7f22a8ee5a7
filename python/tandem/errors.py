"""The exceptions. A type says whose fault it is, and a message names the thing, the value and the way out."""

from typing import Self

from tandem.names import in_pythons_words


class Error(RuntimeError):
    """The base of the others. By itself, a failure of a driver, the disk or the network."""

    @classmethod
    def from_engine(cls, message: bytes, *details: int) -> Self:
        return cls(in_pythons_words(message.decode(errors="backslashreplace")), *details)


class InputError(Error, ValueError):
    """An argument or a file that is wrong."""


class Unsupported(InputError, TypeError):
    """An argument that Tandem does not have."""


class DoesNotFit(Error, MemoryError):
    """Work that does not fit in the memory allowed."""

    def __init__(self, message: str, minimum_bytes: int | None = None) -> None:
        super().__init__(message)
        self.minimum_bytes = minimum_bytes
        """The least cap, the same on every device, that would do."""


class Cancelled(Error):
    """The pipeline was cancelled, moved or closed during the call."""
