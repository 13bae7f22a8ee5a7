"""Shell completion, through the scripts that the program prints."""

import shlex
import shutil
import subprocess

import pytest
from program import BAD_INPUT

BASH = """
source <("$0" completion bash)
COMP_WORDS=("$0" "$@") COMP_CWORD=$#
_tandem "$0" "${!#}"
printf '%s\\n' "${COMPREPLY[@]}"
"""


def in_bash(tandem, *words):
    return subprocess.run(
        ["bash", "-c", BASH, tandem.binary, *words], check=True, capture_output=True, text=True
    ).stdout.split()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["gen"], ["generate"]),
        (["generate", "a cat", "--max-m"], ["--max-memory"]),
        (["generate", "--literal", "--sampler", "euler"], ["euler", "euler-a"]),
        (["generate", "--rng", "=", "c"], ["cpu", "cuda"]),
        (["plan", "--mode", ""], ["auto", "replicate", "rows", "shard"]),
        (["serve", "--balance", ""], ["least-loaded", "round-robin"]),
        (["completion", ""], ["bash", "zsh", "fish"]),
        (["generate", "--image", ""], []),
        (["serve", "--prob"], []),
        (["nonsense", "-"], []),
    ],
    ids=shlex.join,
)
def test_bash(tandem, words, expected):
    assert in_bash(tandem, *words) == expected


def test_every_precision_is_offered(tandem):
    refusal = tandem.error("a", "--model=miniature", "--precision=fp7")
    named = refusal.rpartition("use ")[2].replace(",", " ").replace(" or ", " ").split()
    assert sorted(in_bash(tandem, "generate", "--precision", "")) == sorted(named) != []


def test_fish(tandem):
    if not shutil.which("fish"):
        pytest.skip("there is no fish")
    script = f"{tandem.binary} completion fish | source; complete --do-complete '{tandem.binary} plan --mode '"
    offered = subprocess.run(["fish", "--no-config", "-c", script], check=True, capture_output=True, text=True).stdout
    assert offered.split() == ["auto", "replicate", "rows", "shard"]


def test_an_unknown_shell_is_named(tandem):
    assert "'tcsh'" in tandem.run("completion", "tcsh", status=BAD_INPUT).stderr
