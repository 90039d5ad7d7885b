"""From files to the pixel store."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from PIL import Image

from benchmarks.learner import ingest
from benchmarks.protocol import SIZE_PX
from benchmarks.ratios import FIGURES

KINDS = ["12 MP, 1 MB", "12 MP, 4 MB"]
SCAN_AND_DECODE = """
import sys, time
from recil.support.progress import untracked
from recil.config.resolve import resolve_settings
from recil.data.catalog import build_catalog
from recil.data.ingestion import ingest

settings, started_s = resolve_settings("custom", {"data": sys.argv[1]}), time.perf_counter()
ingest(build_catalog(settings), settings)
status = open("/proc/self/status").read().split()
print(time.perf_counter() - started_s, int(status[status.index("VmHWM:") + 1]) * 1024 / 1e6)
"""


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_decode_and_resize(kind, photos, rate):
    files = list(photos(kind).rglob("*.jpg"))

    def decode():
        for file in files:
            with Image.open(file) as photo:
                photo.resize((SIZE_PX, SIZE_PX), Image.Resampling.BILINEAR)
        return len(files)

    rate(f"full decode and resize, {kind}", decode, rounds=2)


@pytest.mark.parametrize("cores", ["one core", "all cores"])
@pytest.mark.parametrize("kind", KINDS)
def test_ingestion(kind, cores, photos, tmp_path, rate, request):
    folder, allowed = photos(kind), os.sched_getaffinity(0)
    if cores == "one core":
        request.addfinalizer(lambda: os.sched_setaffinity(0, allowed))
        os.sched_setaffinity(0, {min(allowed)})
    rate(
        f"ingestion, {kind}, {cores}",
        lambda: len(ingest(folder, Path(mkdtemp(dir=tmp_path))).rows),
        rounds=4,
    )


@pytest.mark.parametrize("count", [1000, 10_000])
def test_scanning_splitting_and_decoding_a_data_set(count, tmp_path):
    """In a process of its own, whose peak memory is then this work's."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = tmp_path / f"data/{number % 20}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize((320, 240)).save(path)
    printed = subprocess.check_output([sys.executable, "-c", SCAN_AND_DECODE, tmp_path / "data"])
    seconds, peak_mb = map(float, printed.split())
    FIGURES[f"scanning and decoding {count:,} photos"] = (seconds, f"s, at most {peak_mb:.0f} MB")
