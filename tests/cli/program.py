"""Runs `tandem` as a user would, and checks on every run what must hold for all of them."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from checkpoints import ROOT
from pictures import assert_near, read_picture

FAILED, BAD_INPUT, DOES_NOT_FIT = 1, 2, 3
# Ends a deadlock. No test comes near it.
HUNG_SECONDS = 300
BINARY = Path(os.environ.get("TANDEM_BIN", ROOT / "build/default/bin/tandem")).absolute()


def environment_in(home):
    """Cut off from the user's caches and settings, and from the hub. A series that is imitated stays so."""
    own = ("TANDEM_", "HF_", "HUGGING")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(own) or key == "TANDEM_CUDA_AS"}
    return kept | {"XDG_CACHE_HOME": str(home / "cache"), "HF_HOME": str(home / "hub"), "HF_HUB_OFFLINE": "1"}


def with_faulty_backend(folder, kind, faulty):
    """The settings of a copy of the program whose back end is one of tests/faulty. Files in `folder` set it off."""
    built, copy = BINARY.parent.parent, folder / "install"
    real, faulty = f"lib/libtandem-{kind}.so", f"lib/libtandem-{faulty}.so"
    if not (built / faulty).exists():
        pytest.skip("the tests' own back end is not built")
    for name, source in [("bin/tandem", "bin/tandem"), (real, faulty)]:
        (copy / name).parent.mkdir(parents=True)
        shutil.copy(built / source, copy / name)
    (copy / "share").symlink_to(built / "share")
    environment = {
        "TANDEM_TEST_BROKEN": str(folder),
        "TANDEM_TEST_BACKEND": str(built / real),
        "LD_LIBRARY_PATH": str(built / "lib"),
    }
    return {"binary": copy / "bin/tandem", "environment": environment}


@dataclass(frozen=True)
class Processor:
    """A kind of device: how to ask for it, and what is promised of its pictures."""

    kind: str
    one_device: str
    slice_format: str
    least_db: float

    @property
    def single(self):
        return f"--devices={self.one_device}"

    def slices(self, count):
        return f"--slices={self.slice_format.format(count)}"

    def assert_matches_diffusers(self, picture, case):
        assert_near(picture, case.reference(), self.least_db, f"{case.name} on {self.kind}, from diffusers")

    def assert_plans_agree(self, picture, other):
        if self.kind == "cuda":
            assert_near(picture, other, 50, "from one device")
        else:
            assert picture.shape == other.shape
            assert np.abs(picture - other).max() <= 1


CPU = Processor("cpu", one_device="cpu", slice_format="cpu:{}", least_db=68)
CUDA = Processor("cuda", one_device="0", slice_format="cuda:{}x16", least_db=45)


@dataclass
class Drawing:
    """What one `tandem generate` made."""

    pictures: list
    report: dict
    log: str

    @property
    def picture(self):
        (only,) = self.pictures
        return only

    @property
    def groups(self):
        """The devices of each image."""
        return [sorted(image["devices"]) for image in self.report["images"]]

    @property
    def meshes(self):
        return [image["mesh"] for image in self.report["images"]]

    def by_device(self, field):
        return [device[field] for device in self.report["devices"]]


@dataclass(frozen=True)
class Tandem:
    binary: Path
    environment: dict
    folder: Path

    def with_environment(self, **variables):
        return replace(self, environment=self.environment | variables)

    def files(self):
        """Everything in the working folder, hidden files included."""
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file())

    @contextmanager
    def start(self, *arguments, stderr=subprocess.PIPE):
        with subprocess.Popen(
            [self.binary, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
        ) as process:
            watchdog = threading.Timer(HUNG_SECONDS, process.kill)
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                process.kill()

    def run(self, *arguments, status=0):
        with self.start(*arguments) as process:
            stdout, stderr = process.communicate()
        assert process.returncode == status, f"{process.args}\n{stderr}"
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def plan(self, case, *options, status=0):
        return self.json("plan", *case.arguments(), *options, status=status)

    def needs_precision(self, precision, processor):
        """Older cards, and those that imitate one, have no bf16 or fp8."""
        with self.start("plan", "--model=miniature", processor.single, f"--precision={precision}") as process:
            message = process.communicate()[1]
        if "does not have it" in message:
            pytest.skip(message.strip())

    def minimum_bytes(self, case, *options):
        return self.plan(case, *options, "--max-memory=1KiB", status=DOES_NOT_FIT)["minimum_bytes"]

    def generate(self, *arguments):
        result = self.run("generate", *arguments, "--report=report.json")
        report = json.loads((self.folder / "report.json").read_bytes())
        paths = [image["path"] for image in report["images"]]
        assert sorted(result.stdout.splitlines()) == sorted(paths)
        for device in report["devices"]:
            assert device["peak_bytes"] <= device["planned_bytes"] <= device["limit_bytes"]
        return Drawing([read_picture(self.folder / path) for path in paths], report, result.stderr)

    def draw(self, case, *options):
        return self.generate(*case.arguments(), *options)

    def error(self, *arguments, status=BAD_INPUT):
        """The message of a `tandem generate` that must fail and write nothing."""
        before = sorted(self.folder.rglob("*"))
        result = self.run("generate", *arguments, "--report=report.json", status=status)
        assert result.stdout == ""
        assert sorted(self.folder.rglob("*")) == before
        _, found, message = result.stderr.partition("error: ")
        assert found, result.stderr
        return message
