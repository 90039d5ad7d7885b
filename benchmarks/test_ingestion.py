"""From files to the pixel store."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from PIL import Image

from benchmarks.learner import ingest
from benchmarks.protocol import SIZE_PX
from benchmarks.ratios import FIGURES
from recil.config.settings import PhotoSettings
from recil.data.reading import read_data
from recil.data.source import FolderSource

KINDS = ["12 MP, 1 MB", "12 MP, 4 MB"]
SCAN_AND_DECODE = """
import sys, time
from recil.config.resolve import resolve_settings
from recil.data.listing import build_catalog
from recil.data.ingestion import ingest

settings = resolve_settings("custom", {"data": sys.argv[1]})
started_s = time.perf_counter()
ingest(build_catalog(settings), settings)
status = open("/proc/self/status").read().split()
peak_kb = int(status[status.index("VmHWM:") + 1])
print(time.perf_counter() - started_s, peak_kb * 1024 / 1e6)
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
    folder = photos(kind)
    allowed_cores = os.sched_getaffinity(0)
    if cores == "one core":
        request.addfinalizer(lambda: os.sched_setaffinity(0, allowed_cores))
        os.sched_setaffinity(0, {min(allowed_cores)})

    def ingest_into_empty_store():
        store_folder = Path(mkdtemp(dir=tmp_path))
        return len(ingest(folder, store_folder).rows)

    rate(f"ingestion, {kind}, {cores}", ingest_into_empty_store, rounds=4)


@pytest.mark.parametrize("count", [1000, 10_000])
def test_scanning_splitting_and_decoding_a_data_set(count, tmp_path):
    """It runs in a subprocess, so that the peak memory is that of this work alone."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = tmp_path / f"data/{number % 20}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 256, (12, 16, 3), np.uint8)
        Image.fromarray(pixels).resize((320, 240)).save(path)

    printed = subprocess.check_output([sys.executable, "-c", SCAN_AND_DECODE, tmp_path / "data"])
    seconds, peak_mb = map(float, printed.split())
    FIGURES[f"scanning and decoding {count:,} photos"] = (seconds, f"s, at most {peak_mb:.0f} MB")


@pytest.mark.parametrize("count", [10_000, 100_000])
def test_reading_a_table_of_labels(count, tmp_path, benchmark):
    """Every folder has the same file names, and the table comes from another machine."""
    files = [f"images/{number // 100}/{number % 100}.jpg" for number in range(count)]
    rows = [f"/srv/{file},part {number % 50}" for number, file in enumerate(files)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,class", *rows]))

    work = partial(read_data, FolderSource(tmp_path), [*files, "labels.csv"], PhotoSettings())
    assert len(benchmark.pedantic(work, rounds=3).photos) == count
    FIGURES[f"a table of {count:,} rows"] = (benchmark.stats["median"], "s")
