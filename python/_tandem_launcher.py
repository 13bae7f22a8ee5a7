"""The wheel's `tandem` command, and where NVIDIA's wheels are.

It lies outside the package so that the command does not wait for NumPy and Pillow to load.
"""

import os
import signal
import sys
from pathlib import Path


def nvidia_folder(library: str) -> Path | None:
    """The folder of NVIDIA's wheels, anywhere on Python's path, that holds this library."""
    folders = (Path(entry, "nvidia", part, "lib") for entry in sys.path if entry for part in ("cu13", "cudnn"))
    return next((folder.absolute() for folder in folders if (folder / library).is_file()), None)


def cuda_folders() -> tuple[Path, Path] | None:
    """Those of cuBLAS and of cuDNN. cuDNN's wheel for CUDA 12 has the same file names, so alone it does not count."""
    cublas, cudnn = nvidia_folder("libcublasLt.so.13"), nvidia_folder("libcudnn.so.9")
    return (cublas, cudnn) if cublas and cudnn else None


def main() -> None:
    if folders := cuda_folders():
        path = [*map(str, folders), os.environ.get("LD_LIBRARY_PATH", "")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, path))
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "tandem/bin/tandem", ["tandem", *sys.argv[1:]])
