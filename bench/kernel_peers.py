"""The GeForce matmul and attention beside CUTLASS's sm_80 kernels and PyTorch's FlashAttention 2, on a 16-SM slice.

    pip install --no-deps nvidia-cutlass==4.2.0.0
    python bench/kernel_peers.py --tandem build/default/bin/tandem --model FOLDER

Tandem's times are its tuner's, for the ops of a guided step and the decoder. CUTLASS adds the residual or else the
bias, where Tandem adds both, and has no gate. It needs nvcc.
"""

import argparse
import ctypes
import importlib.util
import json
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from peer import stream_on_a_slice
from torch.nn.attention import SDPBackend, sdpa_kernel

LARGE_FLOPS = 5e9
HEAD_WIDTH = 64
REPEATS = 4

# Rows, columns and depth of a block's tile, and stages: the large ones of CUTLASS's own library for sm_80.
TILES = (
    (256, 128, 32, 3),
    (128, 256, 32, 3),
    (256, 64, 32, 4),
    (128, 128, 32, 3),
    (128, 128, 32, 5),
    (256, 128, 64, 3),
    (128, 256, 64, 3),
    (256, 64, 64, 4),
    (128, 128, 64, 3),
    (128, 128, 64, 4),
)
SOURCE = """
#include <cutlass/gemm/device/gemm.h>
using namespace cutlass;
using Gemm = gemm::device::Gemm<
    half_t, layout::RowMajor, half_t, layout::ColumnMajor, half_t, layout::RowMajor, float, arch::OpClassTensorOp,
    arch::Sm80, gemm::GemmShape<{0}, {1}, {2}>, gemm::GemmShape<64, 64, {2}>, gemm::GemmShape<16, 8, 16>,
    epilogue::thread::LinearCombination<half_t, 8, float, float>,
    gemm::threadblock::GemmIdentityThreadblockSwizzle<8>, {3}>;
extern "C" int multiply(int m, int n, int k, half_t* x, half_t* weight, half_t* addend, int stride,
                        half_t* y, cudaStream_t stream) {{
  const Gemm::Arguments arguments({{m, n, k}}, {{x, k}}, {{weight, k}}, {{addend, stride}}, {{y, n}},
                                  {{1.0F, addend != nullptr ? 1.0F : 0.0F}});
  return static_cast<int>(Gemm()(arguments, nullptr, stream));
}}
"""


def build_cutlass(folder: Path, tile: tuple[int, int, int, int]) -> ctypes.CDLL:
    package = importlib.util.find_spec("cutlass_library")
    if package is None or package.origin is None:
        raise SystemExit("nvidia-cutlass is not installed")
    source = folder / f"{'_'.join(map(str, tile))}.cu"
    source.write_text(SOURCE.format(*tile))
    library = source.with_suffix(".so")
    options = ["-O3", "-std=c++17", "-DNDEBUG", "-arch=native", "--expt-relaxed-constexpr"]
    options += ["-Xcompiler=-fPIC", "-shared"]
    headers = Path(package.origin).parent / "source/include"
    subprocess.run(["nvcc", *options, f"-I{headers}", source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def microseconds(run: Callable[[], object]) -> float:
    """The best of a few trials, as the tuner takes it."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(5)]
    for event in events:
        for _ in range(REPEATS):
            run()
        event.record()
    events[-1].synchronize()
    return min(1000 * start.elapsed_time(end) / REPEATS for start, end in pairwise(events))


@dataclass(frozen=True)
class TunedOp:
    kind: str
    operands: list[list[int]]
    """Their shapes. An absent one is empty."""
    microseconds: float


def tuned_ops(tandem: Path, model: Path, size: str) -> list[TunedOp]:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(tandem.absolute()), "generate", "a lighthouse", "--model", str(model), "-o", folder]
        command += ["--slices", "cuda:1x16", "--steps", "1", "--size", size]
        settings = {"TANDEM_CUDA_AS": "86", "TANDEM_LOG": "debug", "XDG_CACHE_HOME": folder}
        log = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=True).stderr
    ops = []
    for kind, shapes, times in re.findall(r"microseconds for (?:gated )?(\w+) fp16 (.*\]), (.*)", log):
        operands = [json.loads(shape.replace("-", "[]")) for shape in re.findall(r"\[.*?\]|-", shapes)[:-1]]
        ops.append(TunedOp(kind, operands, min(float(each.split()[1]) for each in times.split(", "))))
    return ops


def time_cutlass(library: ctypes.CDLL, op: TunedOp) -> float:
    x, weight, bias, residual = (torch.randn(shape, device="cuda", dtype=torch.half) for shape in op.operands)
    addend = residual if residual.dim() else bias if bias.dim() else None
    y = torch.empty((*x.shape[:-1], len(weight)), device="cuda", dtype=torch.half)
    inputs = (ctypes.c_void_p(None if each is None else each.data_ptr()) for each in (x, weight, addend))
    target = map(ctypes.c_void_p, (y.data_ptr(), torch.cuda.current_stream().cuda_stream))
    stride = len(weight) if residual.dim() else 0
    run = partial(library.multiply, x.shape[:-1].numel(), *weight.shape, *inputs, stride, *target)
    if run() != 0:
        raise RuntimeError("CUTLASS refused the product")
    torch.testing.assert_close(y, x @ weight.T + (0 if addend is None else addend), rtol=1e-2, atol=0.5)
    return microseconds(run)


def time_flash_attention(batch: int, tokens: int, channels: int) -> float:
    shape = (3, batch, tokens, channels // HEAD_WIDTH, HEAD_WIDTH)
    query, key, value = torch.randn(shape, device="cuda", dtype=torch.half).transpose(2, 3)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return microseconds(partial(torch.nn.functional.scaled_dot_product_attention, query, key, value))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True, help="a diffusers folder, as from random_model.py")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        building = pool.map(partial(build_cutlass, Path(folder)), TILES)
        ops = tuned_ops(arguments.tandem, arguments.model, "1024x1024")
        ops += [op for op in tuned_ops(arguments.tandem, arguments.model, "2048x2048") if op.kind == "attention"]
        libraries = list(building)

    print("| Op | Tandem, µs | The peer, µs | Ratio | The peer's kernel |\n|---|---|---|---|---|")
    torch.cuda.init()
    with torch.cuda.stream(stream_on_a_slice()):
        for op in ops:
            (first, second, *_), ours = op.operands, op.microseconds
            if op.kind == "linear" and 2 * math.prod(first) * second[0] >= LARGE_FLOPS:
                sizes = (math.prod(first[:-1]), *second)
                theirs, tile = min(zip((time_cutlass(each, op) for each in libraries), TILES, strict=True))
                name = "{} x {} x {}".format(*sizes) + (" + residual" if op.operands[3] else "")
                kernel = "{} x {} x {}, {} stages".format(*tile)
            elif op.kind == "attention" and first == second:
                theirs = time_flash_attention(*first)
                name, kernel = f"{first[1]} tokens, {first[2] // HEAD_WIDTH} heads", "FlashAttention 2"
            else:
                continue
            print(f"| {name} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} | {kernel} |", flush=True)


if __name__ == "__main__":
    main()
