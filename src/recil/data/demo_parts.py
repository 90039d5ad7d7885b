"""The demo's 100 parts: ten shapes in ten finishes."""

import math

from PIL import Image, ImageDraw

Colour = tuple[int, int, int]
Outline = list[tuple[float, float]]  # within the unit circle


def _star(points: int, *radii: float) -> Outline:
    """Return a star with `points` points. Within each, the corners lie at `radii` in turn."""
    corners = points * len(radii)
    angles = (2 * math.pi * corner / corners for corner in range(corners))
    return [
        (radius * math.cos(angle), radius * math.sin(angle))
        for radius, angle in zip(radii * points, angles, strict=True)
    ]


def _box(left: float, top: float, right: float, bottom: float) -> Outline:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _disc(radius: float, x: float = 0, y: float = 0) -> Outline:
    return [(x + dx, y + dy) for dx, dy in _star(20, radius)]


# The solid pieces of each shape, and the holes through them.
SHAPES: dict[str, tuple[list[Outline], list[Outline]]] = {
    "bolt": ([_box(-0.55, -0.85, 0.55, -0.45), _box(-0.22, -0.5, 0.22, 0.95)], []),
    "bracket": ([_box(-0.7, -0.7, -0.2, 0.7), _box(-0.7, 0.2, 0.7, 0.7)], []),
    "clamp": ([_box(-0.7, -0.7, 0.7, 0.7)], [_box(-0.3, -0.75, 0.3, 0.3)]),
    "gear": ([_star(7, 1, 1, 0.62, 0.62)], [_disc(0.18)]),
    "impeller": ([_star(3, 1, 0.85, 0.25, 0.25, 0.5)], []),
    "link": (
        [_disc(0.42, -0.56), _disc(0.42, 0.56), _box(-0.5, -0.2, 0.5, 0.2)],
        [_disc(0.17, -0.56), _disc(0.17, 0.56)],
    ),
    "nut": ([_star(6, 0.85)], [_disc(0.3)]),
    "plate": (
        [_box(-0.7, -0.7, 0.7, 0.7)],
        [_disc(0.17, x, y) for x in (-0.36, 0.36) for y in (-0.36, 0.36)],
    ),
    "washer": ([_disc(0.95)], [_disc(0.62)]),
    "wedge": ([[(-0.8, 0.55), (0.8, 0.55), (0, -0.95)]], []),
}
FINISHES: dict[str, Colour] = {
    "black": (28, 28, 32),
    "blue": (40, 80, 200),
    "brass": (215, 185, 50),
    "copper": (225, 115, 35),
    "green": (45, 160, 65),
    "pink": (235, 110, 190),
    "red": (195, 30, 40),
    "steel": (150, 160, 175),
    "teal": (40, 195, 200),
    "violet": (115, 45, 160),
}


def silhouette(
    shape: str, size_px: int, centre: tuple[float, float], radius: float, angle: float
) -> Image.Image:
    """Return a mask. `centre` and `radius` are fractions of `size_px`; `angle` is in radians."""
    mask = Image.new("L", (size_px, size_px))
    draw = ImageDraw.Draw(mask)
    turn = radius * complex(math.cos(angle), math.sin(angle))
    for outlines, ink in zip(SHAPES[shape], (255, 0), strict=True):
        for outline in outlines:
            points = [(complex(*centre) + turn * complex(*point)) * size_px for point in outline]
            draw.polygon([(point.real, point.imag) for point in points], fill=ink)
    return mask
