"""The station's HTTP routes.

The name and the docstring of a route's function are public, since they appear in openapi.json.
"""

import asyncio
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi import Path as PathParameter
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartParser

from recil.errors import InputError, RecilError
from recil.reports.page import render_page
from recil.reports.tables import csv_lines
from recil.station import openapi
from recil.station.jobs import JobQueue, JobRequest, JobStatus, PartChanges
from recil.station.labelling import Labelling, PhotoGoneError
from recil.station.parts import Part, known_names, list_parts, new_name, picture_of_part
from recil.station.power import PowerMonitor
from recil.station.record import CSV_COLUMNS, Record, Row, csv_cells
from recil.station.review import PhotoGroup, Review
from recil.station.settings import MAX_REQUEST_MB, MAX_VIEWS
from recil.station.station import Shot, StationService
from recil.station.status import PrometheusMetrics, Status, status_of
from recil.version import __version__

_PAGE_FOLDER = Path(__file__).with_name("page")
_MAX_ID = 2**53  # the largest integer that JavaScript holds exactly
_LISTED_ANSWERS = 100
_MAX_FORM_PARTS = 100
_MAX_TEXT_LENGTH = 250

ClassParameter = Annotated[str, Query(alias="class")]
IdParameter = Annotated[int, Query(ge=0, le=_MAX_ID)]


class ErrorResponse(BaseModel):
    detail: str = Field(description="the cause and the remedy")


class Health(BaseModel):
    task: int
    alarms: list[str]


class Labels(BaseModel):
    model_config = ConfigDict(strict=True)

    photos: list[str] = Field(max_length=1000, description="answers' ids, or names from a list")
    name: str | None = Field(
        alias="class", description="unknown means none of the parts, and null sets the photos aside"
    )


class Rollback(BaseModel):
    model_config = ConfigDict(strict=True)

    to: int = Field(ge=0, description="the task of one of the versions in /status")


def make_app(
    station: StationService,
    jobs: JobQueue,
    power: PowerMonitor,
    is_watching: bool,
) -> FastAPI:
    """Return the station's web app. It checks no tokens, so serve it behind a `RequestGuard`.

    Args:
        station: Answers the photos.
        jobs: Runs updates and rollbacks.
        power: Measures the station's energy.
        is_watching: Whether photos also arrive through a watched folder.
    """
    app = FastAPI(
        title="recil station",
        version=__version__,
        description=openapi.DESCRIPTION,
        docs_url=None,  # FastAPI's own pages load their scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
        responses={code: {"model": ErrorResponse} for code in ("4XX", "5XX")},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    # Keep uploads in memory, since the disk may be full.
    MultiPartParser.spool_max_size = MAX_REQUEST_MB * 10**6

    labelling = Labelling(station)
    review = Review(station, labelling)
    metrics = PrometheusMetrics(station, review, power)
    station.on_answer.append(metrics.count_answer)

    _add_answer_routes(app, station, metrics)
    _add_status_routes(app, station, review, power, metrics, is_watching)
    _add_part_routes(app, station)
    _add_review_routes(app, review, labelling)
    _add_job_routes(app, jobs, station, review, power)
    _add_drift_route(app, station)
    _add_pages(app)
    _add_error_handlers(app)
    openapi.complete_specification(app.openapi())
    return app


def _add_answer_routes(app: FastAPI, station: StationService, metrics: PrometheusMetrics) -> None:
    @app.post("/predict", response_model=Record, openapi_extra=openapi.VIEWS_REQUEST)
    async def predict(
        request: Request,
        reference: Annotated[
            str | None, Query(max_length=_MAX_TEXT_LENGTH, description="your own, for the record")
        ] = None,
        source: Annotated[
            Literal["http", "page"], Query(description="page keeps it from the machines")
        ] = "http",
        keep: Annotated[bool, Query(description="keep the photo, to label it by its id")] = False,
    ) -> Response:
        """Answer a photo's bytes, or several views of one part as a multipart form."""
        with metrics.request_seconds.time():
            views, file = await _read_views(request)
            shot = Shot(views, source, file, reference, keeps_photos=keep)
            row = await asyncio.wrap_future(station.workers.submit(station.answer, shot))
        if row["error"]:
            raise HTTPException(422, f"The photo cannot be read: {row['error']}.")
        return JSONResponse(row)

    @app.get("/answers", response_model=list[Record])
    def answers(after: IdParameter = 0) -> Response:
        """List the last 100 records whose ids are above `after`, the latest first."""
        return JSONResponse(station.answers.latest(_LISTED_ANSWERS, after))

    @app.get("/answers/latest", response_model=Record | None)
    def latest() -> Response:
        """Give the last record that was not late."""
        return JSONResponse(station.latest_answer)

    @app.get("/answers.csv", response_class=Response, responses=openapi.CSV_RESPONSE)
    def export(after: IdParameter = 0) -> Response:
        """Export all records whose ids are above `after`, with each person's decision."""
        station.answers.record(0)  # so that a failing disk gives an error, and no empty table
        headers = {"content-disposition": 'attachment; filename="answers.csv"'}
        chunks = _csv_chunks(station.answers.all_after(after))
        return StreamingResponse(chunks, media_type="text/csv", headers=headers)


def _csv_chunks(batches: Iterable[list[Row]]) -> Iterator[str]:
    yield "\N{BYTE ORDER MARK}" + csv_lines([CSV_COLUMNS])  # without it, Excel garbles umlauts
    for batch in batches:
        yield csv_lines(map(csv_cells, batch))


async def _read_views(request: Request) -> tuple[list[bytes], str]:
    """Return the photos in a request, and their file names as one text."""
    content_type = request.headers.get("content-type", "").lower()
    if not content_type.startswith("multipart/"):
        return [await request.body()], ""

    async with request.form(max_files=_MAX_FORM_PARTS, max_fields=_MAX_FORM_PARTS) as form:
        uploads = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
        if not 1 <= len(uploads) <= MAX_VIEWS:
            raise HTTPException(422, f"Send 1 to {MAX_VIEWS} photos, each as a file.")
        views = [await upload.read() for upload in uploads]
        names = ", ".join(upload.filename for upload in uploads if upload.filename)
        return views, names[:_MAX_TEXT_LENGTH]


def _add_status_routes(
    app: FastAPI,
    station: StationService,
    review: Review,
    power: PowerMonitor,
    metrics: PrometheusMetrics,
    is_watching: bool,
) -> None:
    @app.get("/health")
    def health() -> Health:
        """Say that the station answers, with which model, and with the codes of its alarms."""
        return Health(task=station.current().task, alarms=list(station.alarms()))

    @app.get("/status")
    def status(request: Request) -> Status:
        """Give the alarms, the share automated, the spot checks, the energy and the versions."""
        response = status_of(station, review, power)
        response.may_teach = request.scope["may_teach"]
        response.is_watching = is_watching
        return response

    @app.get("/metrics", response_class=Response, responses=openapi.TEXT_RESPONSE)
    def prometheus() -> Response:
        """Give the counts and the alarms in Prometheus's format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _add_part_routes(app: FastAPI, station: StationService) -> None:
    @app.get("/parts")
    def parts() -> list[str]:
        """List the classes that the model answers."""
        return station.current().model.classes

    @app.get("/catalogue")
    def catalogue() -> list[Part]:
        """List all parts, also retired and unlearned ones, and say which go to a person."""
        return list_parts(station)

    @app.get("/parts/photo", response_class=Response, responses=openapi.JPEG_RESPONSE)
    def part_photo(name: ClassParameter) -> Response:
        """Give a small photo of a class."""
        jpeg = station.workers.submit(picture_of_part, station, name).result()
        if not jpeg:
            raise HTTPException(404, "The run has no photo of that class.")
        return Response(jpeg, media_type="image/jpeg")


def _add_review_routes(app: FastAPI, review: Review, labelling: Labelling) -> None:
    @app.get("/review")
    def waiting() -> list[PhotoGroup]:
        """List the latest spot checks, refused and doubted photos by likeness, and misfiles."""
        return review.waiting_groups()

    @app.get("/taught")
    def taught() -> list[PhotoGroup]:
        """List the photos that were labelled at this station, by class."""
        return review.taught_groups()

    @app.get("/photo", response_class=Response, responses=openapi.JPEG_RESPONSE)
    def photo(
        name: str, whole: Annotated[bool, Query(description="large, and not cropped")] = False
    ) -> Response:
        """Give a close-up of the part in a recent answer, or in a photo from a list."""
        return Response(labelling.picture(name, whole), media_type="image/jpeg")

    @app.post("/labels")
    def label(labels: Labels) -> list[str]:
        """Decide what photos show, and return their new names once they are safely stored."""
        return labelling.label(labels.photos, labels.name)

    @app.post("/taught", openapi_extra=openapi.PHOTO_REQUEST)
    async def teach(request: Request, name: ClassParameter) -> str:
        """Add a photo's bytes to a class, which may be new. The next update learns it."""
        content = await request.body()
        return await run_in_threadpool(labelling.teach, name, content)


def _add_job_routes(
    app: FastAPI, jobs: JobQueue, station: StationService, review: Review, power: PowerMonitor
) -> None:
    @app.post("/update/prepare", status_code=204)
    def prepare() -> None:
        """Load the libraries for an update that will follow within ten minutes."""
        jobs.prepare()

    @app.post("/update", status_code=202)
    def update(changes: PartChanges | None = None) -> JobStatus:
        """Start a metered, gated update, as `recil update` does. It may also change parts."""
        checked = _checked_changes(station, changes or PartChanges())
        return jobs.start(JobRequest(folder=station.folder, kind="update", changes=checked))

    @app.post("/rollback", status_code=202)
    def rollback(target: Rollback) -> JobStatus:
        """Start to deploy another version, as `recil rollback` does."""
        versions = status_of(station, review, power).versions
        if target.to not in [version.task for version in versions]:
            raise HTTPException(404, f"The run does not have version {target.to}.")
        return jobs.start(JobRequest(folder=station.folder, kind="rollback", to=target.to))

    @app.get("/jobs/{number}")
    def job(number: Annotated[int, PathParameter(ge=1)]) -> JobStatus:
        """Say how an update or a rollback stands."""
        job_status = jobs.status(number)
        if not job_status:
            raise HTTPException(404, "The station knows no such job. It may have been restarted.")
        return job_status


def _checked_changes(station: StationService, changes: PartChanges) -> PartChanges:
    """Refuse wrong names at once, and tidy the new ones."""
    known = known_names(station)
    named = [*changes.rename, *changes.merge, *changes.merge.values(), *changes.retire]
    for name in [*named, *changes.restore]:
        if name not in station.catalog().classes:
            raise HTTPException(404, f"The station has not learned a part {name!a}.")
    if not changes.merge.keys().isdisjoint(changes.merge.values()):
        raise HTTPException(422, "A part cannot be merged into itself, or into one that goes too.")
    renamed = {old: new_name(typed, known - {old}) for old, typed in changes.rename.items()}
    return changes.model_copy(update={"rename": renamed})


def _add_drift_route(app: FastAPI, station: StationService) -> None:
    @app.post("/drift/accept", status_code=204)
    def accept_drift(
        code: Annotated[str | None, Query(description="one alarm; by default, all drift")] = None,
    ) -> None:
        """End an alarm: take the drift for normal, or note that photos or the log were lost."""
        station.accept(code)


def _add_pages(app: FastAPI) -> None:
    app.mount("/page", StaticFiles(directory=_PAGE_FOLDER))

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return FileResponse(_PAGE_FOLDER / "index.html")

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return HTMLResponse(render_page("station_api.html", spec=app.openapi()))


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RecilError)
    def handle_recil_error(_: Request, error: RecilError) -> Response:
        return JSONResponse({"detail": f"{error.cause} {error.remedy}"}, _status_code(error))

    @app.exception_handler(RequestValidationError)
    def handle_invalid_request(_: Request, error: RequestValidationError) -> Response:
        problems = [f"{problem['loc'][-1]!a}: {problem['msg']}" for problem in error.errors()]
        return JSONResponse({"detail": "; ".join(problems)}, 422)


def _status_code(error: RecilError) -> int:
    if isinstance(error, PhotoGoneError):
        return 404
    if isinstance(error, InputError):
        return 422
    return 507  # the disk is full or faulty
