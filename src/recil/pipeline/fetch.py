"""Downloads the data that `--data` names, if it is not a path and not here yet."""

from recil.config.host import home_folder
from recil.data import invar100
from recil.terminal.console import progress_bar, say


def fetch_data(data: str) -> None:
    archive = invar100.INVAR100
    if data != "invar100" or archive.path.exists():
        return
    say(
        f"InVar-100 (CC BY 4.0) is {archive.size_bytes / 1e9:.1f} GB. "
        f"Downloading {archive.missing_bytes / 1e9:.1f} GB to {home_folder('downloads')}, "
        "then verifying it."
    )
    with progress_bar("Downloading", archive.missing_bytes) as bar:
        invar100.download(archive, bar.advance)
