"""Prints what the pixel stores hold."""

from datetime import datetime

from recil.data.pixel_cap import cap_bytes
from recil.data.store_files import StoreFiles
from recil.support.console import print_table, say
from recil.support.host import home_folder
from recil.support.tables import Table


def print_stores() -> None:
    folder, rows, total_bytes = home_folder("pixels"), [], 0
    for store in StoreFiles.all_in(folder):
        if len(records := store.read_records()):
            total_bytes += (size_bytes := len(records) * store.row_bytes + records.nbytes)
            last_s = records["used_s"].clip(0, datetime.now().timestamp()).max()
            used = f"{datetime.fromtimestamp(last_s):%Y-%m-%d}"
            rows.append([store.squares.stem, f"{len(records):,}", _size(size_bytes), used])
    if rows:
        print_table(Table(["Squares", "Photos", "Size", "Last used"], rows), text_columns=1)
    say(f"{folder} holds {_size(total_bytes)}, of at most {_size(cap_bytes())} (RECIL_CACHE_GB).")


def _size(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.1f} MB"
