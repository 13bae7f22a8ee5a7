"""Which architectures `./run` builds for under WSL2, with a stand-in for nvidia-smi."""

import subprocess

import pytest
from checkpoints import ROOT

SCRIPT = """
set -euo pipefail
holds() { [[ -f $1 && $(<"$1") == "$2" ]]; }
source "$1/tools/setup/cuda.sh"
cache=$PWD log=/dev/null wsl_libraries=$PWD boot_id=$PWD/boot_id
PATH=$PWD:/usr/bin:/bin
cuda_architectures
"""


@pytest.fixture
def architectures(tmp_path):
    (tmp_path / "libcuda.so.1").touch()

    def ask(boot, nvidia_smi):
        (tmp_path / "boot_id").write_text(boot)
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        return subprocess.check_output(["bash", "-c", SCRIPT, "setup", ROOT], cwd=tmp_path, env={}, text=True).strip()

    return ask


def test_a_card_that_is_added_is_built_for(architectures):
    assert architectures("first", "echo 8.6") == "86"
    assert architectures("first", "echo 7.5") == "86"
    assert architectures("second", "echo 12.0; echo 8.6; echo 6.1") == "86;120"


def test_a_failure_is_not_kept_and_forgets_nothing(architectures):
    assert architectures("first", "exit 9") == "75"
    assert architectures("first", "echo 8.9") == "89"
    assert architectures("second", "exit 9") == "89"
