"""The PEP 517 back end: it builds in the pinned environment, as ./run does, and has scikit-build-core pack the result.

It runs in the installer's Python, and so uses only the standard library.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The first with the stable ABI that nanobind needs, and the environment's own.
STABLE = (3, 12)
# Its options differ from those of ./run, whose build it would otherwise replace.
BUILD = "pip"


def every_architecture() -> str:
    """A wheel may be kept, or built where there is no card, so it is for every card unless the user says otherwise."""
    presets = json.loads((ROOT / "CMakePresets.json").read_bytes())["configurePresets"]
    return next(each for each in presets if each["name"] == "release")["cacheVariables"]["CMAKE_CUDA_ARCHITECTURES"]


def set_up(*targets: str, **variables: str) -> None:
    """pip hides its own packages from a back end through PYTHONPATH, which the script clears."""
    subprocess.run(
        [ROOT / "tools/setup/build", *targets], env=os.environ | variables | {"TANDEM_BUILD_NAME": BUILD}, check=True
    )


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    set_up(
        "tandem",
        "tandem_python",
        TANDEM_CUDA_ARCHITECTURES=os.environ.get("TANDEM_CUDA_ARCHITECTURES") or every_architecture(),
        TANDEM_PYTHON_HEADERS="" if sys.version_info >= STABLE else "{}.{}".format(*sys.version_info),
    )
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ROOT / "tools/wheel", ROOT / "build" / BUILD, folder], check=True)
        (wheel,) = Path(folder).iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    set_up("help")
    code = "import sys, scikit_build_core.build as build; print(build.build_sdist(sys.argv[1]))"
    command = [str(ROOT / ".env/bin/python"), "-I", "-c", code, sdist_directory]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]
