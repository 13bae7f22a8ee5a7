"""Tandem beside diffusers on one GPU, or on the CPU. Prints JSON.

    python bench/one_card.py --tandem build/default/bin/tandem --model FOLDER
    python bench/one_card.py --tandem build/default/bin/tandem --model FOLDER --cpu --size 512x512 --steps 4 --runs 1

The peer compiles for minutes. With --wait, other work can share that time, as nothing is timed until stdin closes:

    other_work >&2 | python bench/one_card.py --wait ...
"""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from measure import Card, finish, generate


def measure_peer(arguments: argparse.Namespace, workload: list[str], card: Card | None) -> dict[str, Any]:
    command = [sys.executable, str(Path(__file__).with_name("peer.py")), str(arguments.model), *workload]
    command += ["--mode", arguments.peer if card else "cpu", "--runs", str(arguments.runs), "--wait"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdin and peer.stdout
        is_ready = "ready\n" in peer.stdout
        if is_ready and arguments.wait:
            sys.stdin.read()
        peer.stdin.close()
        memory = finish(peer, card)
        return json.loads(peer.stdout.read()) | asdict(memory)


def measure_tandem(arguments: argparse.Namespace, workload: list[str], card: Card | None) -> dict[str, Any]:
    options = [*workload, "--devices", "0" if card else "cpu"]
    # The batch goes first and leaves the files cached. Its first image is the warm-up.
    batch = generate(arguments.tandem, arguments.model, [*options, "--count", str(1 + arguments.runs)], card)
    single = generate(arguments.tandem, arguments.model, options)
    return {
        "seconds_per_image": statistics.median(batch.image_seconds[1:]),
        "first_image_seconds": single.first_image_seconds,
        "image_seconds": batch.image_seconds[1:],
        **asdict(batch.memory),
        **{key: value for key, value in batch.report.items() if key != "images"},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True, help="a diffusers folder, as from random_model.py")
    parser.add_argument("--cpu", action="store_true", help="compare on the CPU")
    parser.add_argument("--peer", choices=("compile", "eager", "none"), default="compile")
    parser.add_argument("--size", default="1024x1024", metavar="WxH")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--runs", type=int, default=5, help="images to time, after one that warms up")
    parser.add_argument("--wait", action="store_true", help="time the peer only once stdin has closed")
    arguments = parser.parse_args()

    card = None if arguments.cpu else Card()
    if card:
        card.select()
    workload = ["--size", arguments.size, "--steps", str(arguments.steps), "--guidance", "7.5"]
    result: dict[str, Any] = {"device": card.name if card else "cpu", "workload": " ".join(workload)}
    if arguments.peer != "none":
        result["peer"] = measure_peer(arguments, workload, card)
        # It took minutes, and would be lost if Tandem failed.
        print(result["peer"], file=sys.stderr)
    result["tandem"] = measure_tandem(arguments, workload, card)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
