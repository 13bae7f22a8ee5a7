"""Write tests/data/tokens.json: the ids that transformers' CLIPTokenizer gives, under several folders' settings.

python tools/references/tokens.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from clip_tokenizers import END, START, clip_merges, write_tokenizers
from folders import DATA
from transformers import CLIPTokenizer

PLAIN_TEXTS = [
    "",
    " \t\r\n",
    "a red circle on a blue background",
    "A Photo of an ASTRONAUT, (masterpiece:1.2), 8k --ar 16:9",
    "très",
    "TRE\u0300S \u212b \u1112\u1161\u11ab q\u0307\u0323",
    "中",
    "桜の下の猫、水彩画。Привет مرحبا हिन्दी",
    "🐈 \U0001f469\u200d\U0001f680 \u2764\ufe0f \U0001f1eb\U0001f1f7",
    "1234567 3.14 ½ x² Ⅷ ٤٢",
    "it's they'RE we've I'm she'll he'd can't o'clock 'tis ''s it\u2019s",
    "fish &amp; chips &lt;b&gt; &#233;",
    "a\u00a0b\u3000c\u2003d\u0085e\u2028f\x0bg\x0ch  i",
    "a\u200bb\u180ec\ufeffd\x1ce\x7ff\u00adg",
    "İSTANBUL ΟΔΟΣ ẞ ǅ ﬁ \uff21",
    "aaaaaaaaaaaaaaa pneumonoultramicroscopicsilicovolcanoconiosis",
    "cat</w> #version",
]
SPECIAL_TEXTS = [
    "wow! such!!! art ?!. #1 !\u0301",
    f"{START}a{END} b {END}{END}",
    f"{START.upper()} {END.upper()}. .{END.upper()}",
    "a <Cat> <CAT> <cat>-toy <cat>-TOY",
]


def token(content: str, *, normalized: bool) -> dict[str, Any]:
    return {"content": content, "lstrip": False, "normalized": normalized, "rstrip": False, "single_word": False}


def base_settings(pad: str) -> dict[str, Any]:
    start, end = token(START, normalized=True), token(END, normalized=True)
    return {"bos_token": start, "eos_token": end, "pad_token": pad, "unk_token": end}


LISTED = {
    0: token("!", normalized=False),
    49406: token(START, normalized=True),
    49407: token(END, normalized=True),
    49408: token("<Cat>", normalized=True),
    49409: token("<cat>-toy", normalized=False),
    49410: token("<cat>-t", normalized=False),
}
# The content of tokenizer_config.json and special_tokens_map.json, and the texts to try with them.
FOLDERS: dict[str, tuple[dict[str, Any], dict[str, Any], list[str]]] = {
    "base": ({}, base_settings(END), PLAIN_TEXTS + SPECIAL_TEXTS),
    "base_2": ({}, base_settings("!"), SPECIAL_TEXTS),
    "defaults": ({}, {}, SPECIAL_TEXTS),
    "map_overrides_config": ({"pad_token": "!"}, {"pad_token": "#"}, SPECIAL_TEXTS),
    "list_overrides_map": ({"pad_token": "!", "added_tokens_decoder": LISTED}, {"pad_token": "#"}, SPECIAL_TEXTS),
    "additional": ({"additional_special_tokens": ["art"]}, {}, SPECIAL_TEXTS),
}


def record(folder: Path, config: dict[str, Any], special_tokens: dict[str, Any], texts: list[str]) -> dict[str, Any]:
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "special_tokens_map.json").write_text(json.dumps(special_tokens))
    tokenizer = CLIPTokenizer.from_pretrained(folder)
    return {
        "config": config,
        "special_tokens": special_tokens,
        "start": tokenizer.bos_token_id,
        "end": tokenizer.eos_token_id,
        "pad": tokenizer.pad_token_id,
        "size": len(tokenizer),
        "ids": {text: tokenizer.encode(text, add_special_tokens=False) for text in texts},
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_tokenizers(Path(scratch), clip_merges())
        records = {name: record(Path(scratch) / "tokenizer", *folder) for name, folder in FOLDERS.items()}
    rows = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in records.items())
    (DATA / "tokens.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
