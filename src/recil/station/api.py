"""The station's HTTP routes.

The name and the docstring of a route's function are public, since they appear in openapi.json.
"""

import asyncio
from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi import Path as PathParameter
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartParser

from recil.errors import InputError, RecilError
from recil.reports.page import render_page
from recil.station import openapi
from recil.station.jobs import JobQueue, JobStatus
from recil.station.power import PowerMonitor
from recil.station.review import PhotoGoneError, PhotoGroup, Review
from recil.station.settings import MAX_REQUEST_MB, MAX_VIEWS
from recil.station.station import StationService
from recil.station.status import PrometheusMetrics, Status, status_of
from recil.version import __version__

_PAGE_FOLDER = Path(__file__).with_name("page")
_MAX_ID = 2**53  # the largest integer that JavaScript holds exactly
_LISTED_ANSWERS = 100
_MAX_FORM_PARTS = 100
_MAX_FILE_NAME_LENGTH = 250

ClassParameter = Annotated[str, Query(alias="class")]


class ErrorResponse(BaseModel):
    detail: str = Field(description="the cause and the remedy")


class ScoredClass(BaseModel):
    name: str = Field(alias="class")
    score: float


class AnswerResponse(BaseModel):
    file: str = Field(description="the photo's name, if it came with one")
    answer: str = Field(description="a class, unknown or unsure")
    unsure: bool
    error: None
    top: list[ScoredClass] = Field(description="the likeliest classes, the best first")
    unknown: bool = Field(False, description="absent if the model cannot answer unknown")
    novelty: float = 0
    doubtful: bool = Field(description="whether a person should look at it")
    task: int | None = Field(description="the one whose model has answered")
    time: str
    id: int | None = Field(description="in the log, and for /labels; null if the disk has failed")


class Health(BaseModel):
    task: int
    alarms: list[str]


class Labels(BaseModel):
    model_config = ConfigDict(strict=True)

    photos: list[str] = Field(max_length=1000, description="answers' ids, or names from a list")
    name: str | None = Field(alias="class", description="null sets the photos aside")
    is_check: bool = Field(
        True, description="false leaves a spot check waiting, if you label only wrong answers"
    )


class Rollback(BaseModel):
    model_config = ConfigDict(strict=True)

    to: int = Field(ge=0, description="the task of one of the versions in /status")


def make_app(
    station: StationService,
    jobs: JobQueue,
    power: PowerMonitor,
    workers: Executor,
    is_watching: bool,
) -> FastAPI:
    """Return the station's web app. It checks no tokens, so serve it behind a `RequestGuard`.

    Args:
        station: Answers the photos.
        jobs: Runs updates and rollbacks.
        power: Measures the station's energy.
        workers: The threads on which photos are decoded and classified.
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

    review = Review(station)
    metrics = PrometheusMetrics(station, review, power)
    station.listeners.append(metrics.count_answer)

    _add_answer_routes(app, station, workers, metrics)
    _add_status_routes(app, station, review, power, metrics, is_watching)
    _add_part_routes(app, station)
    _add_review_routes(app, review)
    _add_job_routes(app, jobs, station, review, power)
    _add_drift_route(app, station)
    _add_pages(app)
    _add_error_handlers(app)
    openapi.complete_specification(app.openapi())
    return app


def _add_answer_routes(
    app: FastAPI, station: StationService, workers: Executor, metrics: PrometheusMetrics
) -> None:
    @app.post("/predict", response_model=AnswerResponse, openapi_extra=openapi.VIEWS_REQUEST)
    async def predict(
        request: Request,
        keep: Annotated[bool, Query(description="keep the photo, to label it by its id")] = False,
    ) -> Response:
        """Answer a photo's bytes, or several views of one part as a multipart form."""
        with metrics.request_seconds.time():
            views, file = await _read_views(request)
            answering = workers.submit(station.answer, views, file, keep_photos=keep)
            row = await asyncio.wrap_future(answering)
        if row["error"]:
            raise HTTPException(422, f"The photo cannot be read: {row['error']}.")
        return JSONResponse(row)

    @app.get("/answers", response_model=list[AnswerResponse])
    def answers(after: Annotated[int, Query(ge=0, le=_MAX_ID)] = 0) -> Response:
        """List the last 100 answers whose ids are above `after`, the latest first."""
        return JSONResponse(station.answers.latest(_LISTED_ANSWERS, after))

    @app.get("/answers/latest")
    def latest() -> dict[str, Any] | None:
        """Give the last answer, or the fault of a watched file, even if the disk has failed."""
        return station.latest_answer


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
        return views, names[:_MAX_FILE_NAME_LENGTH]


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

    @app.get("/parts/photo", response_class=Response, responses=openapi.JPEG_RESPONSE)
    def part_photo(name: ClassParameter) -> Response:
        """Give a small, typical photo of a class."""
        summary = station.current().class_summaries.get(name)
        if not summary or not summary.jpeg:
            raise HTTPException(404, "The run has no photo of that class.")
        return Response(summary.jpeg, media_type="image/jpeg")


def _add_review_routes(app: FastAPI, review: Review) -> None:
    @app.get("/review")
    def waiting() -> list[PhotoGroup]:
        """List the latest spot checks, refused and doubted photos by likeness, and misfiles."""
        return review.waiting_groups()

    @app.get("/taught")
    def taught() -> list[PhotoGroup]:
        """List the photos that were labelled at this station, by class."""
        return review.taught_groups()

    @app.get("/photo", response_class=Response, responses=openapi.JPEG_RESPONSE)
    def photo(name: str) -> Response:
        """Give a small picture of a photo from /review or /taught."""
        return Response(review.thumbnail(name), media_type="image/jpeg")

    @app.post("/labels")
    def label(labels: Labels) -> list[str]:
        """Give photos a class, and return their new names once they are safely on the disk."""
        return review.label(labels.photos, labels.name, labels.is_check)

    @app.post("/taught", openapi_extra=openapi.PHOTO_REQUEST)
    async def teach(request: Request, name: ClassParameter) -> str:
        """Add a photo's bytes to a class, which may be new. The next update learns it."""
        content = await request.body()
        return await run_in_threadpool(review.teach, name, content)


def _add_job_routes(
    app: FastAPI, jobs: JobQueue, station: StationService, review: Review, power: PowerMonitor
) -> None:
    @app.post("/update/prepare", status_code=204)
    def prepare() -> None:
        """Load the libraries for an update that will follow within ten minutes."""
        jobs.prepare()

    @app.post("/update", status_code=202)
    def update() -> JobStatus:
        """Start a metered, gated update, as `recil update` does."""
        return jobs.start("update")

    @app.post("/rollback", status_code=202)
    def rollback(target: Rollback) -> JobStatus:
        """Start to deploy another version, as `recil rollback` does."""
        versions = status_of(station, review, power).versions
        if target.to not in [version.task for version in versions]:
            raise HTTPException(404, f"The run does not have version {target.to}.")
        return jobs.start("rollback", target.to)

    @app.get("/jobs/{number}")
    def job(number: Annotated[int, PathParameter(ge=1)]) -> JobStatus:
        """Say how an update or a rollback stands."""
        job_status = jobs.status(number)
        if not job_status:
            raise HTTPException(404, "The station knows no such job. It may have been restarted.")
        return job_status


def _add_drift_route(app: FastAPI, station: StationService) -> None:
    @app.post("/drift/accept", status_code=204)
    def accept_drift() -> None:
        """Take today's light, sharpness and frame for normal, which ends their alarm."""
        station.accept_drift()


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
