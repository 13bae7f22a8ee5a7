"""One line of progress on a terminal, for downloads and for steps."""

import shutil
import sys
import threading
from typing import Self

WIDTH = 30


class ProgressBar:
    def __init__(self, disable: bool = False) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self._shown = not disable and is_main and sys.stderr is not None and sys.stderr.isatty()
        self._line = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def steps(self, done: int, total: int) -> None:
        self._draw(f"{bar(done, total)} {done}/{total} steps")

    def download(self, file: str, done: int, total: int) -> None:
        self._draw(f"{bar(done, total)} {done >> 20}/{total >> 20} MiB {file}")

    def _draw(self, line: str) -> None:
        if self._shown and line != self._line:
            self._line = line
            print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)


def bar(done: int, total: int) -> str:
    return ("█" * (WIDTH * done // total if total > 0 else 0)).ljust(WIDTH, "░")
