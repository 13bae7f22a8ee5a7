"""Runs the manual's commands as they are written, page by page, and follows its links."""

import json
import re
import subprocess
from contextlib import ExitStack, suppress
from urllib.request import ProxyHandler, build_opener

import pytest
from checkpoints import ROOT
from clusters import SHARING, free_port
from manual import PAGES, blocks_of, furnish
from serving import HUNG_SECONDS, until

# What each command is given besides, so that it is quick and needs no GPU.
ADDED = {
    "generate": "--steps 5 --slices cpu:2",
    "upscale": "--steps 5 --slices cpu:2",
    "bench": "--steps 1 --slices cpu:2",
    "serve": "--steps 2 --port 7860",
    "worker": "--devices cpu",
}


class Reader(ExitStack):
    """Types commands. One that does not end is left running, as in a terminal of its own."""

    def __init__(self, home, environment):
        super().__init__()
        self.port, self.server = free_port(), None
        self.local = {"0.0.0.0": "127.0.0.1", "192.168.1.10": "127.0.0.1", "7860": self.port, "6379": free_port()}
        environment = {name: value for name, value in environment.items() if not name.startswith("XDG_")} | SHARING
        environment |= {
            "HOME": str(home),
            "HF_HOME": str(home / "hub"),
            "PATH": str(home / ".env/bin"),
            "no_proxy": "*",
        }
        self.options = {
            "cwd": home,
            "env": environment | {"PYTHONPATH": str(ROOT / "build/default/python")},
            "text": True,
        }

    def run(self, *command):
        return subprocess.run(command, stdout=subprocess.PIPE, timeout=HUNG_SECONDS, check=True, **self.options).stdout

    def start(self, command):
        process = self.enter_context(subprocess.Popen(["/bin/bash", "-c", command], **self.options))
        self.callback(process.terminate)
        return process

    def answers(self, path):
        assert self.server.poll() is None
        with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.port}{path}"):
            return True

    def type(self, line):
        command = re.sub(r"\s+# .*", "", line)
        verb = "".join(re.findall(r"(?:\./run|tandem) (\w+)", command)[:1])
        command += " " + ADDED.get(verb, "")
        for written, local in self.local.items():
            command = command.replace(written, str(local))
        print("$", command)
        if verb == "serve":
            if self.server:
                self.server.terminate()
                assert self.server.wait() == 0
            self.server = self.start(command)
            until(lambda: self.answers("/" if "--devices none" in command else "/healthz"))
        elif verb == "worker" or "valkey-server" in command:
            self.start(command)
        elif command.startswith("curl"):
            job = json.loads(self.run("/bin/bash", "-c", f"{command} --silent --fail"))
            assert job["status"] in (["done"] if "wait=" in command else ["queued", "running"]), job
        elif verb != "test":  # That is what runs this.
            printed = self.run("/bin/bash", "-c", command).splitlines()
            assert printed
            assert verb != "generate" or all((self.options["cwd"] / name).is_file() for name in printed)


def by_page(wanted):
    return [pytest.param(page, id=page.name) for page in PAGES if any(map(wanted, blocks_of(page)))]


@pytest.mark.parametrize("page", by_page(lambda block: not block.excuse))
def test_commands(page, installed, adapters, tmp_path):
    furnish(tmp_path, installed.binary, adapters)
    blocks = [block for block in blocks_of(page) if not block.excuse]
    with Reader(tmp_path, installed.environment) as reader:
        for line in "".join(block.text for block in blocks if block.language == "sh").splitlines():
            reader.type(line)
        if script := "".join(block.text for block in blocks if block.language == "python"):
            reader.run(".env/bin/python", "-c", script)
            assert list(tmp_path.glob("out*.png"))


@pytest.mark.parametrize("page", by_page(lambda block: block.excuse))
def test_commands_that_cannot_run_here_name_real_files(page):
    for block in blocks_of(page):
        assert subprocess.run(["bash", "-n"], input=block.text, text=True, check=False).returncode == 0
        for name in re.findall(r"(?<![\w/])(?:bench|tools|packaging)/[\w./-]+", block.text):
            assert (ROOT / name).exists(), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles}, (
                name,
                anchor,
            )
    assert page.name == "README.md" or f"(docs/{page.name})" in (ROOT / "README.md").read_text()
