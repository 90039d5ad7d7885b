"""Collects the figures of one benchmark session, and reports them and their ratios as Markdown."""

import torch

from benchmarks.learner import DEFAULT_FAST, DEVICE, TIMED_METHODS
from recil.training.engine import has_bf16

FIGURES = {}  # a value and its unit, by name

_LARGE = "12 MP, 1 MB"
# The numerator's name, the denominator's name, and the lowest ratio aimed for, if there is one.
_RATIOS = [
    ("podnet, fast fp32", "podnet, reference", 1.4),
    ("podnet, fast bf16", "podnet, reference", 3),
    ("podnet, fast fp32", "bare step, channels-last", 0.9),
    ("podnet, fast bf16", "bare step, channels-last, bf16", None),
    ("podnet, reference", "bare step with a teacher", 0.9),
    ("der with 10 frozen branches, fast fp32", "der with 10 frozen branches, reference", 3),
    ("der with 10 frozen branches, fast bf16", "der with 10 frozen branches, reference", 3),
    *(
        (f"replay from files, {kind}, {engine}", f"Avalanche's replay, {kind}", target)
        for kind, target in (("small", 1), (_LARGE, 2))
        for engine in ("fast fp32", "fast bf16")
    ),
    *(
        (f"ingestion, {kind}, one core", f"full decode and resize, {kind}", 5)
        for kind in (_LARGE, "12 MP, 4 MB")
    ),
    *(
        (f"{name}, {DEFAULT_FAST}", f"{name}, reference", None)
        for name in TIMED_METHODS
        if name != "podnet"
    ),
    ("RanPAC of 0ee7749", "learn", 5),
    ("RanPAC of 0ee7749", "learn at 128 px", None),
    ("RanPAC of 0ee7749", "learn at 128 px, no unknown", 12),
    ("learn, plain PyTorch", "learn", None),
    ("learn", "learn, OpenVINO", None),
    ("ResNet-18, fp32", "ResNet-18, int8", 3),
    ("size of ResNet-18, fp32", "size of ResNet-18, int8", None),
    ("ResNet-18, int8", "ResNet-18, int8, OpenVINO", None),
    ("RanPAC, fp32", "RanPAC, int8", None),
    *(
        (f"{caller}, {kind}, back to back", f"{caller}, {kind}, one a second", 0.77)
        for caller in ("recil.predict", "the MLflow model")
        for kind in ("small", _LARGE)
    ),
    *((f"predict, {kind}", f"decoding alone, {kind}", 0.85) for kind in (_LARGE, "12 MP, 4 MB")),
    *(
        (f"20 new photos, {old} of 0ee7749", f"20 new photos, {new}", 3)
        for old, new in (("simplecil", "simplecil"), ("ranpac", "ranpac"), ("ranpac", "learn"))
    ),
    *(
        (f"{command}, {bare}", f"recil {command}", target)
        for command, target in (("learn", 1 / 2), ("update", 1 / 5))
        for bare in ("bare", "bare with MLflow")
    ),
    *((f"{kind} photo, Predictor", f"{kind} photo, serve", 1 / 1.3) for kind in ("real", "2 MP")),
    ("real photo, mlflow models serve", "real photo, serve", None),
    ("learn, low effort", "learn, normal effort", 1 / 3),
    ("a table of 100,000 rows", "a table of 10,000 rows", None),
    ("5 new photos, ranpac of 0ee7749", "5 new photos, ranpac", 20),
    *(
        (f"time of timm, {precision}", f"time of {name}", 20)
        for precision in ("fp32", "bf16")
        for name in ("learn", "learn with random weights", "learn on ResNet-18")
    ),
    *(
        (f"{name}, 0 frozen stages, time_train_s", f"{name}, 2 frozen stages, time_train_s", 2)
        for name in ("podnet", "replay")
    ),
]


def _describe_target(ratio, target):
    if target is None:
        return ""
    if ratio < target:
        return f"{target:.2g}, missed"
    return f"{target:.2g}"


def report():
    """Yield the lines of two tables: all figures, and each ratio whose two figures were taken."""
    bf16 = "with" if has_bf16(DEVICE) else "without"
    threads = torch.get_num_threads()
    yield f"\nOn {DEVICE}, {bf16} bf16, {threads} threads, torch {torch.__version__}"

    yield from ("", "| Benchmark | Figure |", "|---|---|")
    for name, (value, unit) in FIGURES.items():
        yield f"| {name} | {value:.4g} {unit} |"

    yield from ("", "| This | Over that | Ratio | Target |", "|---|---|---|---|")
    for numerator, denominator, target in _RATIOS:
        if numerator in FIGURES and denominator in FIGURES:
            ratio = FIGURES[numerator][0] / FIGURES[denominator][0]
            verdict = _describe_target(ratio, target)
            yield f"| {numerator} | {denominator} | {ratio:.2f} | {verdict} |"
