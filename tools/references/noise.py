"""Write tests/data/noise.json: successive float32 draws from PyTorch's CPU generator.

python tools/references/noise.py
"""

import json
from typing import Any

import torch
from folders import DATA

# PyTorch has one method below 16 values, one for whole blocks of 16, and a fix-up for what is left over.
COUNTS = {
    0: [16, 32],
    7: [4 * 128 * 128, 4 * 128 * 128],
    42: [4 * 9 * 11, 17, 4 * 9 * 11],
    2**32 - 1: [3, 20, 2, 0, 15, 1],
    2**32 + 5: [24],
    2**63 - 1: [16],
}
KEPT = 20


def record(seed: int, counts: list[int]) -> dict[str, Any]:
    generator = torch.Generator("cpu").manual_seed(seed)
    draws = []
    for count in counts:
        values = [float(f"{value:.9g}") for value in torch.randn(count, generator=generator).tolist()]
        draws.append({"count": count, "first": values[:KEPT], "last": values[KEPT:][-KEPT:]})
    return {"seed": seed, "draws": draws}


def main() -> None:
    rows = (json.dumps(record(seed, counts)) for seed, counts in COUNTS.items())
    (DATA / "noise.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")


if __name__ == "__main__":
    main()
