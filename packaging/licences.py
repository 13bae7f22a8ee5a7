"""python packaging/licences.py TREE: adds the licences of the libraries that an installed tree has from conda-forge.

Run it with the environment's own Python. The texts come from the installer's cache, where that still has them.
"""

import json
import shutil
import sys
from pathlib import Path

# Their code or data is compiled in.
HEADERS = {"cli11", "cpp-httplib", "font-ttf-dejavu-sans-mono", "nanobind", "nlohmann_json"}


def add_licences(tree: Path) -> None:
    bundled = {f"lib/{file.name}" for file in tree.glob("lib/*")}
    folder = tree / "share/tandem/licences"
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for record in sorted(Path(sys.prefix, "conda-meta").glob("*.json")):
        package = json.loads(record.read_bytes())
        if package["name"] not in HEADERS and bundled.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package.get('license')}\n")
        texts = Path(package.get("extracted_package_dir", record), "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"], dirs_exist_ok=True)
    (folder / "README").write_text("Tandem comes with these packages, as conda-forge builds them.\n\n" + "".join(lines))


if __name__ == "__main__":
    add_licences(Path(sys.argv[1]))
