"""The figures of one sitting, and their ratios, as Markdown."""

import torch

from benchmarks.learner import DEFAULT_FAST, DEVICE
from recil.config.presets import BUILT_IN_METHODS
from recil.training.engine import has_bf16

FIGURES = {}  # a value and its unit, by name

_LARGE = "12 MP, 1 MB"
# A figure, the one that it is divided by, and the least ratio aimed for.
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
        for name in BUILT_IN_METHODS
        if name != "podnet"
    ),
]


def report():
    bf16 = "with" if has_bf16(DEVICE) else "without"
    threads = torch.get_num_threads()
    yield f"\nOn {DEVICE}, {bf16} bf16, {threads} threads, torch {torch.__version__}"
    yield from ("", "| Benchmark | Figure |", "|---|---|")
    for name, (value, unit) in FIGURES.items():
        yield f"| {name} | {value:.4g} {unit} |"
    yield from ("", "| This | Over that | Ratio | Target |", "|---|---|---|---|")
    for this, that, target in _RATIOS:
        if this in FIGURES and that in FIGURES:
            ratio = FIGURES[this][0] / FIGURES[that][0]
            verdict = f"{target}{', missed' * (ratio < target)}" if target else ""
            yield f"| {this} | {that} | {ratio:.2f} | {verdict} |"
