"""An NVIDIA card that cannot be used is an error with a cause and a fix, never a silent run on the CPU."""

import os
import shutil
import subprocess

import pytest
from checkpoints import ROOT
from pictures import TINY
from program import CPU, FAILED

FAKE_DRIVER = """
int cuInit(unsigned flags) { return STATUS; }
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
"""
# What cuInit returns, the CUDA version, and what the message must say.
FAULTS = {
    "old-driver": (0, 12040, ["12.4", "580"]),
    "version-mismatch": (803, 13000, ["different versions", "reboot"]),
    "unknown-failure": (999, 13000, ["999", "nvidia-smi"]),
    "back-end-cannot-load": (0, 13000, ["CUDA back end"]),
}


@pytest.fixture(params=FAULTS)
def fault(request):
    return FAULTS[request.param]


@pytest.fixture
def broken(tandem, has_gpu, tmp_path, fault):
    """The program, on a machine whose driver has that fault."""
    if has_gpu:
        pytest.skip("a fake driver needs a machine without a real one")
    compiler = shutil.which("cc", path=ROOT / ".env/bin") or shutil.which("cc") or shutil.which("gcc")
    if not compiler:
        pytest.skip("there is no C compiler to build a fake driver")
    status, version, _ = fault
    flags = ["-shared", "-fPIC", f"-DSTATUS={status}", f"-DVERSION={version}", "-Wl,-soname,libcuda.so.1"]
    command = [compiler, *flags, "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=FAKE_DRIVER, text=True, check=True)
    folders = filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")])
    return tandem.with_environment(LD_LIBRARY_PATH=":".join(folders), CUDA_VISIBLE_DEVICES="0")


def test_unusable_card_is_an_error(broken, fault):
    message = broken.error(*TINY.arguments(), status=FAILED)
    for part in (*fault[2], "--devices cpu"):
        assert part in message
    assert message in broken.run("devices", status=FAILED).stderr


def test_the_cpu_still_works_when_asked_for(broken):
    assert broken.draw(TINY, CPU.single).picture.shape == (64, 64, 3)
    (device,) = broken.with_environment(CUDA_VISIBLE_DEVICES="").json("devices")["devices"]
    assert device["kind"] == "cpu"
