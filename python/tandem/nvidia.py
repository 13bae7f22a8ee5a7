"""Makes the CUDA back end take NVIDIA's libraries from NVIDIA's wheels, as PyTorch does, so both use one copy."""

import ctypes
import functools
import os

from _tandem_launcher import cuda_folders

# Each after those that it needs. cuDNN and NVRTC open their parts by name, and would take those of another version
# from LD_LIBRARY_PATH, or find none.
CUDA = ("libcublasLt.so.13", "libnvrtc-builtins.so.13.*", "libnvrtc.so.13")
CUDNN = ("libcudnn_graph.so.9", "libcudnn_engines_*.so.9", "libcudnn_heuristic.so.9", "libcudnn.so.9")


def opens(name: str, mode: int = os.RTLD_LOCAL) -> bool:
    try:
        ctypes.CDLL(name, mode)
    except OSError:
        return False
    return True


@functools.cache
def preload() -> None:
    """Whatever fails here is left for the back end to find on the system, or to explain."""
    folders = cuda_folders()
    if folders is None or not opens("libcuda.so.1"):
        return
    for folder, patterns in zip(folders, (CUDA, CUDNN), strict=True):
        files = [file for pattern in patterns for file in sorted(folder.glob(pattern))]
        if folder == folders[1] and opens(CUDNN[-1], os.RTLD_NOLOAD):
            continue  # Another package has chosen a cuDNN, and parts of two do not mix.
        for file in files:
            if not opens(file.name, os.RTLD_NOLOAD):
                opens(str(file))
