"""Runs a real ComfyUI on the CPU with the node pack linked in, and queues workflows as its editor does."""

import json
import shutil
import subprocess
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from checkpoints import ROOT
from clusters import free_port
from pictures import read_picture
from program import environment_in
from serving import HUNG_SECONDS, until

PACK = ROOT / "comfyui"
KEY = "a-key-that-no-file-may-hold"
CLIENT = "tests"
ENDINGS = ("execution_success", "execution_error", "execution_interrupted")


def write_settings(config, **settings):
    path = config / "tandem/comfyui.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(settings))
    return draft.replace(path)


def node(kind, **inputs):
    """An input may be another node, or one of its outputs as (node, index)."""
    return {"class_type": kind, "inputs": inputs}


def flatten(last):
    """The workflow that ends in this node, in the form of ComfyUI's API."""
    workflow = {}

    def link(value):
        if not isinstance(value, dict | tuple):
            return value
        source, output = value if isinstance(value, tuple) else (value, 0)
        inputs = {name: link(each) for name, each in source["inputs"].items()}
        workflow[str(len(workflow))] = source | {"inputs": inputs}
        return [str(len(workflow) - 1), output]

    link(last)
    return workflow


@dataclass
class Run:
    messages: list
    history: dict
    files: list

    def sent(self, kind):
        return [message["data"] for message in self.messages if message["type"] == kind]

    @property
    def pictures(self):
        assert self.sent("execution_success"), self.messages[-1]
        return [read_picture(file) for file in self.files]

    @property
    def error(self):
        (error,) = self.sent("execution_error")
        assert error["exception_type"].endswith(".TandemError"), error
        return error["exception_message"].strip()


class ComfyUI(ExitStack):
    """It writes only under `folder`."""

    def __init__(self, checkout, python, folder, tandem_url):
        super().__init__()
        self.checkout, self.python, self.folder = checkout, python, folder
        self.log = folder / "comfyui.log"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.use(tandem_url)

    def use(self, url, key=KEY):
        write_settings(self.folder / "config", url=url, api_key=key)

    def start(self):
        for name in ("custom_nodes", "input"):
            (self.folder / name).mkdir()
        (self.folder / "custom_nodes/tandem").symlink_to(PACK)
        options = ["--cpu", "--cache-none", "--disable-api-nodes", "--database-url=sqlite:///:memory:"]
        options += [f"--port={self.port}", f"--base-directory={self.folder}"]
        with self.log.open("w") as log:
            server = self._spawn(self.checkout / "main.py", *options, stdout=log, stderr=log)

        def answers():
            assert server.poll() is None, self.log.read_text()
            with suppress(OSError):
                return self.call("/system_stats")

        until(answers)
        socket = f"{self.url}/ws?clientId={CLIENT}"
        self._listener = self._spawn(Path(__file__).with_name("listen.py"), socket, stdout=subprocess.PIPE)
        self.read_until("status")

    def _spawn(self, *arguments, **streams):
        environment = environment_in(self.folder) | {"XDG_CONFIG_HOME": str(self.folder / "config")}
        command = [self.python, "-B", *arguments]
        process = self.enter_context(subprocess.Popen(command, cwd=self.folder, env=environment, **streams))
        self.callback(process.kill)
        return process

    def call(self, path, body=None):
        content = None if body is None else json.dumps(body).encode()
        try:
            with build_opener(ProxyHandler({})).open(self.url + path, content, HUNG_SECONDS) as reply:
                return json.loads(reply.read() or "null")
        except HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def inputs_of(self, kind):
        return self.call(f"/object_info/{kind}")[kind]["input"]["required"]

    def node(self, kind, **inputs):
        """As the editor adds it, with each widget at its default."""
        defaults = {}
        for name, (choices, settings) in self.inputs_of(kind).items():
            if isinstance(choices, list) or "default" in settings:
                defaults[name] = settings.get("default", choices[0])
        return node(kind, **defaults | inputs)

    def load(self, path):
        shutil.copyfile(path, self.folder / "input" / path.name)
        return node("LoadImage", image=path.name)

    def read_until(self, *kinds):
        watchdog = threading.Timer(HUNG_SECONDS, self._listener.kill)
        watchdog.start()
        try:
            messages = []
            while not messages or messages[-1]["type"] not in kinds:
                line = self._listener.stdout.readline()
                assert line, f"ComfyUI sent none of {kinds}:\n{self.log.read_text()}"
                messages.append(json.loads(line))
            return messages
        finally:
            watchdog.cancel()

    def queue(self, workflow):
        return self.call("/prompt", {"prompt": workflow, "client_id": CLIENT})["prompt_id"]

    def queue_saving(self, images):
        return self.queue(flatten(node("SaveImage", images=images, filename_prefix="test")))

    def finish(self, prompt_id):
        messages = self.read_until(*ENDINGS)
        assert messages[-1]["data"]["prompt_id"] == prompt_id
        history = until(lambda: self.call(f"/history/{prompt_id}"))[prompt_id]
        saved = [image for output in history["outputs"].values() for image in output.get("images", [])]
        return Run(messages, history, [self.folder / image["type"] / image["filename"] for image in saved])

    def run(self, images):
        return self.finish(self.queue_saving(images))
