"""A synthetic stand-in for InVar-100: ten shapes in ten finishes, drawn in its four contexts."""

import math
from collections.abc import Sequence
from random import Random

from PIL import Image, ImageDraw

from recil.data.decoding import Decoded, Framing, framed
from recil.data.source import Source

Colour = tuple[int, int, int]
Outline = list[tuple[float, float]]  # within the unit circle

PHOTOS_PER_CONTEXT = 15
# Part of every fingerprint. Increase it when the drawing changes, or stored pixels go stale.
_VERSION = 1
# For each context: the background, the part's radius, and how far it strays from the centre.
_SCENES: dict[str, tuple[Colour, float, float]] = {
    "white": ((243, 243, 243), 0.42, 0.03),
    "stationary": ((78, 92, 88), 0.36, 0.14),
    "handheld": ((200, 205, 190), 0.36, 0.07),
    "cluttered": ((135, 110, 85), 0.34, 0.12),
}
_SKIN = (222, 172, 140)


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


class DemoSource(Source):
    """Draws each photo when it is decoded, seeded by the name of its file."""

    name = "demo"
    synthetic = True

    def __init__(self) -> None:
        # Part numbers in a mixed order, so that a task is not all of one shape or one finish.
        parts = [(shape, finish) for shape in SHAPES for finish in FINISHES]
        self._parts = {
            f"{index * 37 % len(parts):02}-{finish}-{shape}": (shape, finish)
            for index, (shape, finish) in enumerate(parts)
        }

    def files(self) -> list[str]:
        return [
            f"{part}/{context}/{context}_{shot:02}.png"
            for part in self._parts
            for context in _SCENES
            for shot in range(PHOTOS_PER_CONTEXT)
        ]

    def fingerprint(self, file: str) -> str:
        return f"demo {_VERSION} {file}"

    def last_change_s(self, files: Sequence[str]) -> float:
        return 0

    def read(self, file: str) -> bytes:
        return self.fingerprint(file).encode()

    def decode(self, file: str, content: bytes, framing: Framing) -> Decoded:
        part, context, _ = file.split("/")
        shape, finish = self._parts[part]
        # Drawn at twice the size, since Pillow does not anti-alias polygons.
        drawn = _draw_photo(shape, finish, context, 2 * framing.size_px, Random(file))
        if framing.region:
            return Decoded(framed(drawn, framing))
        return Decoded(drawn.reduce(2))


def _draw_photo(shape: str, finish: str, context: str, size_px: int, rng: Random) -> Image.Image:
    background, usual_radius, largest_offset = _SCENES[context]
    photo = Image.new("RGB", (size_px, size_px), _lit(background, rng))
    draw = ImageDraw.Draw(photo)
    x = 0.5 + rng.uniform(-largest_offset, largest_offset)
    y = 0.5 + rng.uniform(-largest_offset, largest_offset)

    if context == "cluttered":
        _draw_clutter(photo, rng)
    if context == "handheld":
        palm = (x * size_px, (y + 0.3) * size_px)
        draw.circle(palm, 0.42 * size_px, fill=_lit(_SKIN, rng))

    radius = usual_radius * rng.uniform(0.9, 1.1)
    angle = rng.uniform(-0.3, 0.3)
    mask = _silhouette(shape, size_px, centre=(x, y), radius=radius, angle=angle)
    photo.paste(_lit(FINISHES[finish], rng), mask=mask)

    if context == "handheld":
        thumb_x = x + rng.choice((-0.28, 0.28))
        thumb = (thumb_x * size_px, (y + 0.15) * size_px)
        draw.circle(thumb, 0.11 * size_px, fill=_lit(_SKIN, rng))
    if context == "stationary":  # a camera with a low resolution
        photo = photo.reduce(3).resize(photo.size, Image.Resampling.BILINEAR)
    return photo


def _draw_clutter(photo: Image.Image, rng: Random) -> None:
    for _ in range(7):
        centre = (rng.random(), rng.random())
        shape = rng.choice(list(SHAPES))
        mask = _silhouette(shape, photo.width, centre, radius=0.14, angle=rng.uniform(0, 6))
        colour = rng.choice(list(FINISHES.values()))
        photo.paste(_lit(colour, rng), mask=mask)


def _lit(colour: Colour, rng: Random) -> Colour:
    """Return the colour under random lighting, which differs from shot to shot."""
    brightness = rng.uniform(0.9, 1.08)

    def lit_channel(level: int) -> int:
        return min(255, int(level * brightness + rng.uniform(0, 8)))

    red, green, blue = colour
    return lit_channel(red), lit_channel(green), lit_channel(blue)


def _silhouette(
    shape: str, size_px: int, centre: tuple[float, float], radius: float, angle: float
) -> Image.Image:
    """Return a mask. `centre` and `radius` are fractions of `size_px`; `angle` is in radians."""
    mask = Image.new("L", (size_px, size_px))
    draw = ImageDraw.Draw(mask)
    # Points are complex numbers, so one multiplication scales and rotates them.
    turn = radius * complex(math.cos(angle), math.sin(angle))
    solids, holes = SHAPES[shape]
    for outlines, ink in ((solids, 255), (holes, 0)):
        for outline in outlines:
            points = [(complex(*centre) + turn * complex(*point)) * size_px for point in outline]
            draw.polygon([(point.real, point.imag) for point in points], fill=ink)
    return mask
