"""Writes an inspection as one self-contained HTML page."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from recil.data.photo import Photo
from recil.support.errors import writing_to
from recil.support.page import embedded_figure, embedded_photo, write_page
from recil.workflows.inspect.class_map import on_grid
from recil.workflows.inspect.figures import draw_histograms
from recil.workflows.inspect.findings import Inspection
from recil.workflows.inspect.quality import BLURRED, BRIGHT, DARK
from recil.workflows.inspect.settings import InspectSettings


def write_inspection(
    inspection: Inspection,
    pixels: Mapping[str, NDArray[np.uint8]],
    squares: Mapping[str, NDArray[np.uint8]],
    settings: InspectSettings,
) -> None:
    """Write the page. `pixels` has every photo, and `squares` a few as a model sees them."""

    def picture(photo: Photo, size_px: int) -> str:
        return embedded_photo(Image.fromarray(pixels[photo.file]).resize((size_px, size_px)))

    histograms = draw_histograms(inspection.metadata) if inspection.metadata else {}
    with writing_to(inspection.page.parent):
        write_page(
            inspection.page,
            "workflows/inspect/page.html",
            inspection=inspection,
            settings=settings,
            picture=picture,
            squares={file: embedded_photo(Image.fromarray(one)) for file, one in squares.items()},
            on_grid=on_grid,
            flaw_kinds=(BLURRED, DARK, BRIGHT),
            histograms={title: embedded_figure(figure) for title, figure in histograms.items()},
        )
