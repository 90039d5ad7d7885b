"""The colours of all figures, and the one that each method has in them and in MLflow."""

import zlib

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY_BLUE = "#56B4E9"
BLACK = "#000000"
GREY = "#777777"

LINE_COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY_BLUE, BLACK)

# Methods that are often compared lie far apart. The paper's five have the safest colours.
_METHOD_COLOURS = {
    "podnet": BLUE,
    "der": RED,
    "foster": GREEN,
    "pod-aanet": PURPLE,
    "joint": "#444444",  # black would vanish in MLflow's dark theme
    "finetune": "#999999",
    "replay": "#E8B500",
    "icarl": "#882255",
    "wa": "#999933",
    "lwf": "#44AA99",
    "ewc": "#8C564B",
    "bic": "#332288",
    "derpp": "#EE3377",
    "memo": "#117733",
    "learn": "#7B3FE4",
    "layer-lda": "#AA3377",
    "simplecil": SKY_BLUE,
    "ranpac": "#66A61E",
    "fecam": "#6A8EAE",
    "slca": "#004488",
    "l2p": "#FF8C69",
    "ease": "#00B8B8",
    "inflora": "#B22222",
}
_COLOURS_OF_OTHER_METHODS = (
    "#E31A1C",
    "#00C853",
    "#2962FF",
    "#D500F9",
    "#A67C00",
    "#006064",
    "#FF80AB",
    "#5D4037",
    "#9FA8DA",
    "#FF6D00",
    "#827717",
)


def colour_of(method: str) -> str:
    """Return a method's colour. That of a user's own method follows from its name."""
    if method in _METHOD_COLOURS:
        return _METHOD_COLOURS[method]
    checksum = zlib.crc32(method.encode(errors="surrogateescape"))
    return _COLOURS_OF_OTHER_METHODS[checksum % len(_COLOURS_OF_OTHER_METHODS)]
