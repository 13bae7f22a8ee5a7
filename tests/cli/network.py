"""Several hosts on one machine, as network namespaces. They have no names, so none outlasts a killed test."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def current_namespace():
    return Path("/proc/thread-self/ns/net").open("rb")


@contextmanager
def inside(namespace):
    """For this thread, and for the threads and programs that it starts meanwhile."""
    with current_namespace() as before:
        os.setns(namespace)
        try:
            yield
        finally:
            os.setns(before)


class Host:
    """It has one cable, to the network's first host, which it knows as `gateway`."""

    def __init__(self, namespace, number):
        self.namespace, self.cable, self.gateway = namespace, f"cable{number}", f"10.0.{number}.1"
        peer = f"/proc/{os.getpid()}/fd/{namespace.fileno()}"
        ip("link", "add", self.cable, "type", "veth", "peer", "name", "eth0", "netns", peer)
        ip("address", "add", f"{self.gateway}/24", "dev", self.cable)
        ip("link", "set", self.cable, "up")
        with inside(namespace):
            ip("address", "add", f"10.0.{number}.2/24", "dev", "eth0")
            ip("link", "set", "eth0", "up")

    @contextmanager
    def unplugged(self):
        ip("link", "set", self.cable, "down")
        yield
        ip("link", "set", self.cable, "up")


class Network:
    def __init__(self, stack):
        self.stack = stack
        self.hosts = 0

    def new_namespace(self):
        with current_namespace() as before:
            os.unshare(os.CLONE_NEWNET)
            made = self.stack.enter_context(current_namespace())
            os.setns(before)
        return made

    def add_host(self):
        self.hosts += 1
        return Host(self.new_namespace(), self.hosts)


@contextmanager
def private_network():
    """Moves this thread to the first host of a network from which nothing else can be reached. Or it gives None."""
    with ExitStack() as stack:
        network = Network(stack)
        try:
            first = shutil.which("ip") and network.new_namespace()
        except PermissionError:
            first = None
        if first:
            stack.enter_context(inside(first))
            ip("link", "set", "lo", "up")
        yield network if first else None
