"""InstantID on slices and beside diffusers, the time to switch a LoRA, and host memory with two. Prints JSON lines.

python bench/add_ons.py --tandem build/default/bin/tandem --model FOLDER --adapters FOLDER [instantid|peer|lora|host]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from measure import PROMPT, Card, Generation, generate

type Rows = Iterator[dict[str, Any]]


@dataclass(frozen=True)
class Bench:
    tandem: Path
    model: Path
    adapters: Path
    workload: list[str]
    card: Card | None

    def slices(self, count: int) -> str:
        return f"--slices=cuda:{count}x16" if self.card else f"--slices=cpu:{count}"

    def run(self, *options: str, model: Path | None = None) -> Generation:
        return generate(self.tandem, model or self.model, [*self.workload, *options], self.card)

    def with_face(self, *options: str) -> Generation:
        folder = self.adapters / "instantid"
        return self.run(f"--instantid={folder}", f"--face={folder / 'face.json'}", *options)

    def instantid(self) -> Rows:
        for count, cap in ((1, None), (1, "6GiB"), (2, "6GiB")):
            result = self.with_face(self.slices(count), *([f"--max-memory={cap}"] if cap else []))
            yield {"slices": count, "cap": cap, "seconds": result.report["seconds"], **asdict(result.memory)}

    def peer(self) -> Rows:
        result = self.with_face("--count=4")
        yield {"name": "Tandem", "seconds_per_image": statistics.median(result.image_seconds[1:])}
        command = [sys.executable, str(Path(__file__).with_name("peer.py")), str(self.model), *self.workload]
        command += [
            f"--mode={'eager' if self.card else 'cpu'}",
            f"--instantid={self.adapters / 'instantid'}",
            "--runs=3",
        ]
        yield json.loads(subprocess.check_output(command))

    def lora(self) -> Rows:
        """Replicas take images in the order given, so each image after the first changes the LoRA."""
        seconds = []
        for names in (["first"] * 5, ["first", "second"] * 2 + ["first"]):
            with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
                for name in names:
                    print(json.dumps({"prompt": PROMPT, "lora": f"{self.adapters / name}.safetensors"}), file=file)
                file.flush()
                seconds.append(self.run("--prompts", file.name, "--mode=replicate").report["seconds"])
        yield {"seconds_per_switch": (seconds[1] - seconds[0]) / 4}

    def host(self) -> Rows:
        loras = [f"--lora={self.adapters / name}.safetensors" for name in ("first", "second")]
        yield asdict(self.run(self.slices(2), "--count=2", *loras, model=self.adapters / "sdxl.safetensors").memory)


def main() -> None:
    parts = ("instantid", "peer", "lora", "host")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)} (default: all)")
    parser.add_argument("--tandem", type=Path, required=True, help="the program")
    parser.add_argument("--model", type=Path, required=True, help="as from random_model.py")
    parser.add_argument("--adapters", type=Path, required=True, help="as from random_adapters.py")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--size", default="1024x1024", metavar="WxH")
    parser.add_argument("--steps", default="30")
    arguments = parser.parse_args()

    card = None if arguments.cpu else Card()
    if card:
        card.select()
    workload = ["--size", arguments.size, "--steps", arguments.steps]
    bench = Bench(arguments.tandem, arguments.model, arguments.adapters, workload, card)
    for part in arguments.parts or parts:
        for row in getattr(bench, part)():
            print(json.dumps({"part": part} | row), flush=True)


if __name__ == "__main__":
    main()
