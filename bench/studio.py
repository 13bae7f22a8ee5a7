"""The time of the studio's calls with 500 LoRAs and 10,000 stored pictures. Prints JSON, in milliseconds.

python bench/studio.py --tandem build/default/bin/tandem --lora tests/data/loras/kohya.safetensors
"""

import argparse
import json
import os
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from server import call, started

LORAS, PICTURES, ZIPPED, SAMPLES = 500, 10_000, 1000, 9
PROMPT = "a lighthouse on a cliff at dusk, " + "volumetric light, intricate detail, film grain, wide angle, " * 8
NEGATIVE = "blurry, low quality, watermark, " * 6
SEARCHES = {"every": "lighthouse", "oldest": "seed:0", "none": "zebra", "last_word_fails": PROMPT + " zebra"}


def add_loras(folder: Path, lora: Path, picture: Path) -> None:
    for number in range(LORAS):
        (folder / f"style-{number}.safetensors").symlink_to(lora.resolve())
        (folder / f"style-{number}.preview.png").symlink_to(picture)
        info = {"trainedWords": [f"style{number}"], "description": "words " * 3000}
        (folder / f"style-{number}.civitai.info").write_text(json.dumps(info))


def copy_job(data: Path, picture: Path) -> None:
    """The one job in the folder becomes many, each of one picture with a seed of its own."""
    with closing(sqlite3.connect(data / "queue.sqlite")) as database, database:
        details, text = database.execute("SELECT details, search_text FROM images").fetchone()
        columns = "client, digest, status, turn, created, finished, bytes, format, quality, request"
        for seed in range(1, PICTURES):
            job = os.urandom(16).hex()
            database.execute(f"INSERT INTO jobs (id, {columns}) SELECT ?, {columns} FROM jobs LIMIT 1", (job,))
            own = details.replace('"seed":0', f'"seed":{seed}'), text.replace("seed\t\t0", f"seed\t\t{seed}")
            database.execute("INSERT INTO images VALUES (?, 0, ?, ?)", (job, *own))
            (data / "images" / job).mkdir()
            (data / "images" / job / "0.png").symlink_to(picture)


def large_library(tandem: str, lora: Path, root: Path) -> list[str]:
    """Makes a folder of models and a data folder, and gives the options that serve them."""
    (root / "models/loras").mkdir(parents=True)
    options = ["--model=miniature", "--devices=cpu", f"--data-dir={root}/data", f"--models-dir={root}/models"]
    with started(tandem, *options) as url:
        request = {"prompt": PROMPT, "negative": NEGATIVE, "size": "128x128", "steps": 1, "seed": 0}
        call(f"{url}/api/v1/jobs?wait=600", request)
    (picture,) = root.glob("data/images/*/0.png")
    add_loras(root / "models/loras", lora, picture)
    copy_job(root / "data", picture)
    return options


def timed(url: str, body: dict[str, Any] | None = None) -> dict[str, float]:
    times = []
    for _ in range(SAMPLES):
        start = time.perf_counter()
        call(url, body)
        times.append(round(1000 * (time.perf_counter() - start), 1))
    return {"first": times[0], "median": statistics.median(times), "worst": max(times)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tandem", required=True)
    parser.add_argument("--lora", type=Path, required=True)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        with started(arguments.tandem, *large_library(arguments.tandem, arguments.lora, root)) as url:
            figures = {"lora_cards": timed(f"{url}/api/v1/models/loras")}
            cards = json.loads(call(f"{url}/api/v1/models/loras"))["models"]
            assert len(cards) == LORAS
            figures["thumbnail"] = timed(url + cards[-1]["thumbnail"])
            for name, text in SEARCHES.items():
                figures[f"search_{name}"] = timed(f"{url}/api/v1/jobs?{urlencode({'search': text})}")
            assert len(json.loads(call(f"{url}/api/v1/jobs?search=seed:0"))["jobs"]) == 1
            jobs = sorted(path.name for path in (root / "data/images").iterdir())[:ZIPPED]
            figures["zip"] = timed(f"{url}/api/v1/zip", {"images": [{"job": job, "index": 0} for job in jobs]})
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
