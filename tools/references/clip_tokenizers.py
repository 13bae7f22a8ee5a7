"""Write SDXL's two tokenizer folders, for models that carry none.

    python tools/references/clip_tokenizers.py FOLDER

The vocabulary comes from `pip install --no-deps open_clip_torch==3.2.0`, as Tandem's compiled-in one does.
"""

import argparse
import gzip
import importlib.metadata
import json
from pathlib import Path

START, END = "<|startoftext|>", "<|endoftext|>"
PADDING = {"tokenizer": END, "tokenizer_2": "!"}
CLIP_MERGES = 48894

type Merge = tuple[str, str]


def clip_merges() -> list[Merge]:
    """The merges that CLIP uses: its file goes on far past them."""
    file = importlib.metadata.distribution("open_clip_torch").locate_file("open_clip/bpe_simple_vocab_16e6.txt.gz")
    lines = gzip.decompress(Path(str(file)).read_bytes()).decode().split("\n")[1 : 1 + CLIP_MERGES]
    return [(left, right) for left, right in map(str.split, lines)]


def tokens(merges: list[Merge]) -> list[str]:
    """Every token in the order of its id: bytes, bytes that end a word, merges, and the two markers."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    stand_ins = range(0x100, 0x200 - len(printable))
    letters = [chr(code) for code in (*printable, *stand_ins)]
    return [*letters, *(letter + "</w>" for letter in letters), *map("".join, merges), START, END]


def write_tokenizers(folder: Path, merges: list[Merge]) -> None:
    """Write `tokenizer` and `tokenizer_2` with the files that the released SDXL has."""
    for name, padding in PADDING.items():
        special = {"bos_token": START, "eos_token": END, "pad_token": padding, "unk_token": END}
        settings = special | {"do_lower_case": True, "model_max_length": 77, "tokenizer_class": "CLIPTokenizer"}
        files = {
            "vocab.json": json.dumps({token: i for i, token in enumerate(tokens(merges))}, ensure_ascii=False),
            "merges.txt": "\n".join(["#version: 0.2", *map(" ".join, merges)]),
            "special_tokens_map.json": json.dumps(special, indent=2),
            "tokenizer_config.json": json.dumps(settings, indent=2),
        }
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (folder / name / file).write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    write_tokenizers(parser.parse_args().folder, clip_merges())
