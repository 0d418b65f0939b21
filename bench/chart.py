"""Draws ratios against their targets."""

import html
import math

LEFT, DECADE, ROW = 320, 150, 28


def _x(ratio: float) -> float:
    return round(LEFT + DECADE * math.log10(max(ratio, 1)), 1)


def draw(rows: list[tuple[str, float, float]]) -> str:
    """An SVG picture of each name, ratio and target, on a logarithmic scale."""
    bottom = 40 + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {bottom + 30}" font-family="sans-serif"'
        ' font-size="13"><rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22">Times faster than Inspect\'s Docker provider. Marks are targets.</text>',
    ]
    for tick in (1, 10, 100, 1000):
        parts.append(f'<path d="M{_x(tick)} 36V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{_x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick}</text>')
    for i, (name, ratio, target) in enumerate(rows):
        y, colour = 40 + ROW * i, "#3b7dbf" if ratio >= target else "#d98c3f"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{html.escape(name)}</text>',
            f'<path d="M{LEFT} {y}H{_x(ratio)}v20H{LEFT}z" fill="{colour}"/>',
            f'<path d="M{_x(target)} {y - 2}v24" stroke="black" stroke-width="2"/>',
            f'<text x="{_x(max(ratio, target)) + 8}" y="{y + 14}">{ratio:.1f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
