"""Draw docs/images/speed.svg from the ratios in docs/speed.md."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
CHART = DOCS / "images" / "speed.svg"
TICKS = (0.1, 0.3, 1, 3, 10, 30, 100)
LEFT, WIDTH, STEP = 390, 400, 19
MET, MISSED, PLAIN, INK = "#2e7d5b", "#c8452d", "#7b8794", "#1f2933"


def rows():
    """`(heading, work, ratio, target)` for each row whose last two cells are such figures."""
    for part in (DOCS / "speed.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        heading = re.sub(r" \(.*|`", "", part.partition("\n")[0])
        pattern = r"^\| (.+?) \|.*\| \**([\d.]+)x\** \| ?(?:([\d.]+)x)? \|$"
        for work, ratio, target in re.findall(pattern, part, re.M):
            yield heading, work.replace("`", ""), float(ratio), float(target or 0)


def place(ratio):
    return round(LEFT + WIDTH * math.log(ratio / TICKS[0], TICKS[-1] / TICKS[0]), 1)


def text(x, y, words, more=""):
    return f'<text x="{x}" y="{y}" {more}>{escape(words)}</text>'


def chart():
    marks, y, last = [], 48, None
    for heading, work, ratio, target in rows():
        if heading != last:
            y, last = y + STEP + 6, heading
            marks.append(text(12, y, heading, 'font-weight="bold"'))
        y += STEP
        colour = PLAIN if not target else MET if ratio >= target else MISSED
        start, end = sorted([place(1), place(ratio)])
        marks += [
            text(24, y, work),
            f'<path d="M{start} {y - 4}H{end + 0.5}" stroke="{colour}" stroke-width="12"/>',
            text(LEFT + WIDTH + 14, y, f"{ratio:g}x", f'fill="{colour}"'),
        ]
        if target:
            marks.append(
                f'<path d="M{place(target)} {y - 12}v16" stroke="{INK}" stroke-width="2"/>'
            )
    grid = [
        f'<path d="M{place(tick)} 54V{y + 8}" stroke="#d9dee3"/>'
        + text(place(tick), 48, f"{tick:g}x", 'text-anchor="middle"')
        for tick in TICKS
    ]
    title = "Pillion beside each peer or baseline. Right of 1x is better; a tick marks the target."
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {y + 20}" role="img" '
        f'font-family="sans-serif" font-size="12" fill="{INK}"><title>{title}</title>'
        '<rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([head, text(12, 22, title), *grid, *marks, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(chart(), encoding="utf-8")
