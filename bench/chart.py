"""Draws docs/speed.svg from the first table of docs/performance.md, so that the figures are written once.

python bench/chart.py
"""

import re
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
OURS, PEERS = "#2a6fdb", "#9aa0a6"


def main() -> None:
    page = (DOCS / "performance.md").read_text()
    table = page[page.index("| | Seconds an image |") :].partition("\n\n")[0]
    rows = dict(re.findall(r"^\| (.+?) \| ([\d.]+) \|", table.replace("`", ""), re.MULTILINE))

    # Text stays text, and the same table gives the same file.
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tandem"})
    figure = Figure(figsize=(7.5, 2), layout="constrained")
    axes = figure.subplots()
    colours = [OURS if name.startswith("Tandem") else PEERS for name in rows]
    bars = axes.barh(list(rows), [float(seconds) for seconds in rows.values()], color=colours)
    axes.bar_label(bars, [f"{seconds} s" for seconds in rows.values()], padding=4)
    axes.set_title("Seconds an image on an H200, with random weights. Less is faster", loc="left", fontsize=10)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.xaxis.set_visible(False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
