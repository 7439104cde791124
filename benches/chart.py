"""Draws the chart of long replies as an SVG, with a panel for each reply and way to read it.

It has no background and only middle tones, so that it can be read on a light page or a dark one.
"""

from collections.abc import Iterator
from xml.sax.saxutils import escape

from .comparisons import Measured, Rounds

INK, OURS, RIVAL = "#757d87", "#2f81f7", "#959da7"
TITLE = "CPU of host and worker together, in ms for each MB. Shorter is better."

# These are in pixels.
NAMES_WIDTH, PANEL_WIDTH, LONGEST_BAR = 120, 244, 96
HEADER_HEIGHT, LINE_HEIGHT, BAR_HEIGHT = 52, 18, 12


def draw(measured: Measured) -> str:
    """Draws cases that are keyed by a reply's title and the way in which it was read."""
    titles, ways = (list(dict.fromkeys(each)) for each in zip(*measured, strict=True))
    contenders = list(next(iter(measured.values())))
    band_height = (len(contenders) + 1.7) * LINE_HEIGHT
    width = NAMES_WIDTH + len(titles) * PANEL_WIDTH
    height = HEADER_HEIGHT + len(ways) * band_height - LINE_HEIGHT

    shapes = [_text(0, 14, TITLE)]
    for row, way in enumerate(ways):
        top = HEADER_HEIGHT + row * band_height
        shapes.append(_text(0, top, way.capitalize(), is_bold=True))
        for line, name in enumerate(contenders, 1):
            shapes.append(_text(0, top + line * LINE_HEIGHT, name, is_ours=name == "seqlane"))
    for column, title in enumerate(titles):
        left = NAMES_WIDTH + column * PANEL_WIDTH
        shapes.append(_text(left, HEADER_HEIGHT - 12, title, is_bold=True))
        # The panels of one reply share a scale.
        most = max(
            each.median_cpu("ms/MB") for way in ways for each in measured[title, way].values()
        )
        for row, way in enumerate(ways):
            shapes += _panel(left, HEADER_HEIGHT + row * band_height, measured[title, way], most)

    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height:.0f}" '
        f'viewBox="0 0 {width} {height:.0f}" font-family="Helvetica, Arial, sans-serif" '
        f'font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{TITLE}</title>", *shapes, "</svg>\n"])


def _panel(left: float, top: float, results: dict[str, Rounds], most: float) -> Iterator[str]:
    paints = {"seqlane": f'fill="{OURS}"', "No transport": f'fill="none" stroke="{RIVAL}"'}
    for line, (name, rounds) in enumerate(results.items(), 1):
        cost, baseline = rounds.median_cpu("ms/MB"), top + line * LINE_HEIGHT
        length, paint = LONGEST_BAR * cost / most, paints.get(name, f'fill="{RIVAL}"')
        place = f'x="{left}" y="{baseline - BAR_HEIGHT + 2:.0f}"'
        yield f'<rect {place} width="{length:.1f}" height="{BAR_HEIGHT}" {paint}/>'
        label = f"{cost:.2f} ms · {rounds.megabytes_a_second():,.0f} MB/s"
        yield _text(left + length + 5, baseline, label, is_ours=name == "seqlane")


def _text(x: float, y: float, words: str, *, is_bold: bool = False, is_ours: bool = False) -> str:
    style = ' font-weight="bold"' if is_bold or is_ours else ""
    style += f' fill="{OURS}"' if is_ours else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'
