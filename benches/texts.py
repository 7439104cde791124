"""Generated reply text, which is the same on every run.

Each function that takes a `size` returns UTF-8 of that many bytes, or up to three fewer.
"""

import functools
import random
from collections.abc import Callable, Iterator

# Longer texts repeat a block of about this many bytes.
BLOCK_BYTES = 500_000

PARAGRAPH = 'The reader returns a "value" — see below.\n    if x["k"] is None:\n        return 1\n'
WORDS = (
    "the of and to in is that it for as with on be this by are from or at an not which "
    "stream chunk provider request returns function value error buffer sequence order "
    "should would because therefore example following implementation configuration host "
    "we you can first then each when after before reader queue window message model"
).split()
NON_ASCII = ["café", "naïve", "über", "—", "→", "“quoted”", "数据流", "привет"]
CODE = [
    "def {a}_{b}(self, {c}: str) -> int:\n",
    '    if {a}["{b}"] is None:\n',
    '        raise ValueError(f"{a} {b}: {{{c}!r}}")\n',
    '    {a} = {b}.split("\\n")  # {c}\n',
    "\tfor i := range {a} {{ {b}[i] = {c}(i) }}\n",
    "    return len({a}) + {b}.{c}\n",
]
EMOJI = ["🙂", "🎉", "🚀", "✅", "❤️", "👍🏽", "👩‍💻", "🇯🇵"]


def prose(size: int) -> bytes:
    """English in paragraphs and lists, with quotes, and now and then a word that is not ASCII."""
    return _generate(size, _paragraph_or_list)


def code(size: int) -> bytes:
    """Python and Go, which are full of line breaks, tabs, quotes and backslashes."""
    return _generate(size, _listing)


def english(size: int) -> bytes:
    """Prose with listings of code and the odd emoji, as a coding assistant writes."""
    return _generate(size, _paragraph_or_listing)


def markup(size: int) -> bytes:
    """The same with tags and ampersands, which the Go SDK escapes."""
    block = english(BLOCK_BYTES).replace(b" and ", b" && ").replace(b" value ", b" <b>value</b> ")
    return repeat(block, size)


def chinese(size: int) -> bytes:
    """Clauses of Han characters, with the odd Latin word and paragraph break."""
    return _generate(size, _clause)


def emoji(size: int) -> bytes:
    """Short lines of chat that each end in emoji, some of which have several code points."""
    return _generate(size, _chat_line)


TEXTS = {"prose": prose, "code": code, "CJK": chinese, "emoji": emoji}


def _generate(size: int, make_part: Callable[[random.Random], str]) -> bytes:
    rng, block = random.Random(1), bytearray()
    while len(block) < min(size, BLOCK_BYTES):
        block += make_part(rng).encode()
    return repeat(bytes(block), size)


def _sentence(rng: random.Random) -> str:
    words = rng.choices(WORDS, k=rng.randint(6, 20))
    if rng.random() < 0.12:
        words.insert(rng.randrange(len(words)), rng.choice(NON_ASCII))
    if rng.random() < 0.2:
        words[-1] = f'"{words[-1]}"'
    return " ".join(words).capitalize() + "."


def _paragraph(rng: random.Random) -> str:
    return " ".join(_sentence(rng) for _ in range(rng.randint(1, 5))) + "\n\n"


def _paragraph_or_list(rng: random.Random) -> str:
    if rng.random() < 0.75:
        return _paragraph(rng)
    return "".join(f"- {_sentence(rng)}\n" for _ in range(rng.randint(2, 6))) + "\n"


def _listing(rng: random.Random) -> str:
    lines = (
        line.format(a=rng.choice(WORDS), b=rng.choice(WORDS), c=rng.choice(WORDS))
        for line in rng.choices(CODE, k=rng.randint(3, 12))
    )
    return "```\n" + "".join(lines) + "```\n\n"


def _paragraph_or_listing(rng: random.Random) -> str:
    if rng.random() < 0.3:
        return _listing(rng)
    return _chat_line(rng) if rng.random() < 0.03 else _paragraph(rng)


@functools.cache
def _han_characters() -> list[str]:
    return [chr(point) for point in random.Random(1).sample(range(0x4E00, 0x9FA6), 3000)]


def _clause(rng: random.Random) -> str:
    clause = "".join(rng.choices(_han_characters(), k=rng.randint(4, 18)))
    if rng.random() < 0.1:
        clause += f" {rng.choice(WORDS)} "
    return clause + rng.choices(["，", "。", "。\n\n"], [6, 3, 1])[0]


def _chat_line(rng: random.Random) -> str:
    words, faces = rng.choices(WORDS, k=rng.randint(2, 9)), rng.choices(EMOJI, k=rng.randint(1, 3))
    return f"{' '.join(words)} {''.join(faces)}\n"


def short_words(emoji: bool) -> str:
    """ASCII words with escapes among them, and perhaps an emoji about once in a hundred."""
    words = 'the of reader returns a value stream when each "quoted" x["k"]:\n buffer error.\n'
    choices = [*words.split(" ") * 9, "🙂" if emoji else "ok"]
    return " ".join(random.Random(1).choices(choices, k=120_000))


def repeat(block: bytes, size: int) -> bytes:
    """Repeats `block` up to `size` bytes, without the last character if that would be cut."""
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
