"""Deterministic reply text."""

import random
from collections.abc import Iterator

PARAGRAPH = 'The reader returns a "value" — see below.\n    if x["k"] is None:\n        return 1\n'
WORDS = (
    "the of and to in is that it for as with on be this by are from or at an not which "
    "stream chunk provider request returns function value error buffer sequence order "
    "should would because therefore example following implementation configuration host "
    "we you can first then each when after before reader queue window message model"
).split()
NON_ASCII = ["café", "naïve", "über", "—", "→", "“quoted”", "数据流", "привет", "🙂"]
CODE = [
    "def {a}_{b}(self, {c}: str) -> int:\n",
    '    if {a}["{b}"] is None:\n',
    '        raise ValueError(f"{a} {b}: {{{c}!r}}")\n',
    '    {a} = {b}.split("\\n")  # {c}\n',
    "\tfor i := range {a} {{ {b}[i] = {c}(i) }}\n",
    "    return len({a}) + {b}.{c}\n",
]


def english(size: int) -> bytes:
    """Prose and code with newlines, quotes, backslashes and a little of every kind of non-ASCII."""
    rng = random.Random(1)
    parts, n = [], 0
    while n < min(size, 2_000_003):
        if rng.random() < 0.3:
            lines = [
                rng.choice(CODE).format(
                    a=rng.choice(WORDS), b=rng.choice(WORDS), c=rng.choice(WORDS)
                )
                for _ in range(rng.randint(3, 12))
            ]
            part = "```python\n" + "".join(lines) + "```\n\n"
        else:
            sentences = []
            for _ in range(rng.randint(1, 5)):
                words = []
                for _ in range(rng.randint(6, 20)):
                    r = rng.random()
                    word = rng.choice(NON_ASCII if r < 0.01 else WORDS)
                    words.append(f'"{word}"' if r > 0.985 else word)
                sentences.append(" ".join(words).capitalize() + ".")
            part = " ".join(sentences) + "\n\n"
        parts.append(part.encode())
        n += len(parts[-1])
    return repeat(b"".join(parts), size)


def markup(size: int) -> bytes:
    """The same with tags and ampersands, which the Go SDK escapes."""
    block = english(2_000_000).replace(b" and ", b" && ").replace(b" value ", b" <b>value</b> ")
    return repeat(block, size)


def chinese(size: int) -> bytes:
    """Clauses of Han characters, with the odd Latin word and paragraph break."""
    rng = random.Random(1)
    han = [chr(code) for code in rng.sample(range(0x4E00, 0x9FA6), 3000)]
    clauses = (
        "".join(rng.choices(han, k=rng.randint(4, 18)))
        + (f" {rng.choice(WORDS)} " if rng.random() < 0.1 else "")
        + rng.choices(["，", "。", "。\n\n"], [6, 3, 1])[0]
        for _ in range(50_000)
    )
    return repeat("".join(clauses).encode(), size)


def short_words(emoji: bool) -> str:
    """ASCII words with escapes among them, and perhaps an emoji about once in a hundred."""
    words = 'the of reader returns a value stream when each "quoted" x["k"]:\n buffer error.\n'
    choices = [*words.split(" ") * 9, "🙂" if emoji else "ok"]
    return " ".join(random.Random(1).choices(choices, k=120_000))


def repeat(block: bytes, size: int) -> bytes:
    """`size` bytes or a little under."""
    return (block * (size // len(block) + 1))[:size].decode(errors="ignore").encode()


def split(text: bytes, size: int) -> Iterator[str]:
    """Chunks of at most `size` bytes, cut between characters."""
    i = 0
    while i < len(text):
        j = min(i + size, len(text))
        while j < len(text) and text[j] & 0xC0 == 0x80:
            j -= 1
        yield text[i:j].decode()
        i = j
