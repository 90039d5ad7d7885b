"""Opens the photos of a stored run: its data, and what was taught at its station."""

from recil.config.settings import Settings
from recil.data.source import NoSource, Source
from recil.data.sources import open_source
from recil.data.taught import TaughtPhotos, WithTaught
from recil.runs.folder import TAUGHT, Run
from recil.support.errors import InputError
from recil.support.files import absolute


def source_of(run: Run, settings: Settings | None = None) -> Source:
    """Raise `InputError` if the data is gone, unless this is a station's copy of the run."""
    settings, taught = settings or run.results.recipe, TaughtPhotos(run.folder / TAUGHT)
    try:
        data = open_source(settings.data, settings.zip_encoding)
    except InputError:
        is_own = settings.data == run.results.recipe.data
        if absolute(settings.data).exists() or not (is_own and taught.folder.is_dir()):
            raise
        data = NoSource()
    return WithTaught(data, taught)
