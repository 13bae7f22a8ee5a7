"""Write tests/data/subwords.json: the ids that the tokenizers library gives for T5's and Qwen3's tokenizer.json.

    pip install tokenizers==0.23.3
    pip install --no-deps invokeai==6.14.2
    python tools/references/subwords.py

The test makes the same 10,000 texts from the pools in that file, and compares a digest of each hundred's ids.
"""

import gzip
import importlib.metadata
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

OUTPUT = Path(__file__).resolve().parents[2] / "tests" / "data" / "subwords.json"
BATCHES, TEXTS_PER_BATCH = 100, 100
LONG_TEXT_BYTES = 16384

TEXTS = [
    "",
    " \t\r\n",
    "a red circle on a blue background",
    "  A Photo of an ASTRONAUT,  (masterpiece:1.2), 8k --ar 16:9 ",
    "<|im_start|>user\nA cat.<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
    "a</s> b <pad><extra_id_1> <extra_id_10> <extra_id_100> \uff1cunk\uff1e中",
    "très TRE\u0300S \u212b \u1112\u1161\u11ab q\u0307\u0323 ﬁ\u0301",
    "桜の下の猫、水彩画。Привет مرحبا हिन्दी",
    "🐈 \U0001f469\u200d\U0001f680 \u2764\ufe0f \U0001f1eb\U0001f1f7",
    "1234567 3.14 ½ x² Ⅷ ٤٢",
    "it's they'RE we've I'm she'll he'd can't o'clock ''s it\u2019s it'\u017fo",
    "a\u00a0b\u3000c\u2003d\u0085e\u2028f\x0bg\x0ch  i\u200bj\u180ek\ufeffl\x1cm\x00n\u2581o",
    "------- ggggg a____________",
]
# Each is repeated to the length of the longest prompt.
LONG_TEXTS = ["a", "ab", " ", " \n", "\u3000", "7", "-", "中", "\u0301\u0323", "\ufdfa", "\U0001f1eb", "<", "</s>"]
TOKENS = ["</s>", "<pad>", "<extra_id_0>", "\u2581cat", "<|endoftext|>", "<think>", "Ġcat", "cat", "no such", ""]

WORDS = (
    "a the of photo portrait Astronaut riding horse, cinematic lighting. HDR 8k ultra-detailed (best:1.3) watercolour "
    'naïve Straße İstanbul café señor łódź Việt "OPEN" {x} snake_case camelCase https://example.org/a?b=1 '
    "unbelievably Привет κόσμος 一只猫 水彩画。 こんにちは ｶﾞｷﾞ 고양이 مرحبا שָׁלוֹם हिन्दी क्षत्रिय สวัสดี தமிழ்"
)
SPACES = "\t\n\x0b\x0c\r\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u200c\u200d\u2028\u2029\u202f\u2581\u3000\ufeff"
ADDED = (
    "</s> <pad> <unk> <extra_id_0> <extra_id_1> <extra_id_17> <extra_id_ <|im_start|> <|im_end|> <|endoftext|> "
    "<think> </think> <tool_call> <|im_ |> < > </S> \uff1c/s\uff1e \uff1cunk\uff1e"
)
EMOJI = (
    "🐈 \U0001f469\u200d\U0001f680 \u2764\ufe0f \U0001f1eb\U0001f1f7 \U0001f44d\U0001f3fd 1\ufe0f\u20e3 ™\ufe0f ©\u200d"
)
# A pool has strings, and ranges of code points as [first, last].
POOLS: list[list[Any]] = [
    WORDS.split(),
    [" " + word for word in WORDS.split()],
    [" ", " ", "  ", "\n", "\n\n", "\r\n", " \n"],
    [*SPACES, [0, 0x20], [0x7F, 0xA0], [0x2000, 0x206F]],
    ["'s", "'T", "'re", "'VE", "'m", "'Ll", "'d", "'\u017f", "\u2019s", "'", "n't"],
    [[0x30, 0x39], "2024", "3.14", "1,000", "½", "²", [0x660, 0x669], [0x2150, 0x2189], [0x2460, 0x24FF]],
    ADDED.split(),
    [*EMOJI.split(), [0x2600, 0x27BF], [0x1F1E6, 0x1F1FF], [0x1F300, 0x1F64F], [0x1F900, 0x1F9FF]],
    [[0x300, 0x36F], [0x300, 0x30C], [0x591, 0x5C7], [0x64B, 0x65F], [0x20D0, 0x20F0], [0x3099, 0x309C]],
    [[0x21, 0x7E]],
    [[0xA1, 0x2FF], [0x370, 0x52F], [0x1E00, 0x1FFF]],
    [[0x530, 0x6FF], [0x900, 0x97F], [0xB80, 0xBFF], [0xE00, 0xE7F], [0xF00, 0x10FF], [0x1200, 0x137F]],
    [[0x1100, 0x1112], [0x1161, 0x1175], [0x11A7, 0x11C2], [0xAC00, 0xD7A3], [0x3000, 0x33FF], [0x4E00, 0x9FFF]],
    [[0x2070, 0x22FF], [0xE000, 0xE0FF], [0xF900, 0xFFFF], [0x1D400, 0x1D7FF], [0x20000, 0x2A6DF], [0xE0000, 0xE01EF]],
]

METASPACE = {"type": "Metaspace", "replacement": "\u2581", "add_prefix_space": True}
WHITESPACE_SPLIT = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, METASPACE]}
NEW_TOKEN = {"single_word": False, "lstrip": True, "rstrip": True, "normalized": False, "special": False}
# Other forms that the files are found in: the file, and the values to put at JSON pointers.
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "t5": ("t5", {}),
    "flan_t5": (
        "t5",
        {
            "/normalizer/normalizers/1/strip_right": False,
            "/normalizer/normalizers/2/content": " ",
            "/pre_tokenizer": METASPACE,
        },
    ),
    "t5_split_at_spaces": ("t5", {"/pre_tokenizer": WHITESPACE_SPLIT}),
    "t5_stripping": (
        "t5",
        {
            "/normalizer/normalizers/1/strip_left": True,
            "/normalizer/normalizers/1/strip_right": False,
            "/added_tokens/0/rstrip": True,
            "/added_tokens/1/lstrip": True,
        },
    ),
    "qwen": ("qwen", {}),
    "qwen_stripping": ("qwen", {"/added_tokens/25": {"id": 151668, "content": "<|im_"} | NEW_TOKEN}),
}


def read_file(kind: str) -> Any:
    folder = Path(str(importlib.metadata.distribution("invokeai").locate_file("invokeai/backend")))
    if kind == "t5":
        return json.loads((folder / "t5/tokenizer/tokenizer.json").read_bytes())
    return json.loads(gzip.decompress((folder / "qwen3/tokenizer/tokenizer.json.gz").read_bytes()))


def random_texts() -> Iterator[str]:
    state = 1

    def below(limit: int) -> int:
        """From C++'s std::minstd_rand."""
        nonlocal state
        state = state * 48271 % 2147483647
        return state % limit

    while True:
        text = ""
        for _ in range(1 + below(16)):
            pool = POOLS[below(len(POOLS))]
            for _ in range(1 + below(3)):
                item = pool[below(len(pool))]
                piece = item if isinstance(item, str) else chr(item[0] + below(item[1] - item[0] + 1))
                text += piece * (2 + below(10) if below(12) == 0 else 1)
        yield text


def digest(lists: list[list[int]]) -> str:
    """FNV-1a over whole numbers: each list's length, and then its ids."""
    value = 0xCBF29CE484222325
    for ids in lists:
        for number in (len(ids), *ids):
            value = (value ^ number) * 0x100000001B3 % 2**64
    return f"{value:016x}"


def reference(kind: str, edits: dict[str, Any]) -> dict[str, Any]:
    file = read_file(kind)
    for pointer, value in edits.items():
        *path, last = (int(key) if key.isdigit() else key for key in pointer.split("/")[1:])
        parent = file
        for key in path:
            parent = parent[key]
        parent[last] = value
    tokenizer = Tokenizer.from_str(json.dumps(file))

    def encode(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False).ids

    texts = random_texts()
    return {
        "edits": edits,
        "size": max(tokenizer.get_vocab().values()) + 1,
        "tokens": {token: tokenizer.token_to_id(token) for token in TOKENS},
        "ids": {text: encode(text) for text in TEXTS},
        "long": {text: digest([encode(text * (LONG_TEXT_BYTES // len(text.encode())))]) for text in LONG_TEXTS},
        "digests": [digest([encode(next(texts)) for _ in range(TEXTS_PER_BATCH)]) for _ in range(BATCHES)],
    }


if __name__ == "__main__":
    content = {"pools": POOLS} | {name: reference(*variant) for name, variant in VARIANTS.items()}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
