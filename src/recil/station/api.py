"""The station's HTTP routes."""

import asyncio
from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi import Path as InPath
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartParser

from recil.errors import InputError, RecilError
from recil.reports.page import filled
from recil.station import settings as limits
from recil.station.guard import ASKING_PATHS, OPEN_PATHS
from recil.station.jobs import Job, Jobs
from recil.station.power import PowerWatch
from recil.station.review import GoneError, Group, Review
from recil.station.station import Station
from recil.station.status import Metrics, Status, status_of
from recil.version import __version__

_PAGE = Path(__file__).with_name("page")
_LARGEST_ID = 2**53
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_VIEWS = {"type": "array", "items": _BYTES["schema"], "minItems": 1, "maxItems": limits.MOST_VIEWS}
_PHOTO = {"application/octet-stream": _BYTES}
_FORM = {"schema": {"type": "object", "properties": {"photo": _VIEWS}, "required": ["photo"]}}
_JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}
_DESCRIPTION = (
    f"A request may have {limits.MOST_REQUEST_MB} MB (or gets 413) and {limits.MOST_VIEWS} views "
    f"of {limits.MOST_MEGAPIXELS} megapixels (422), and must arrive within "
    f"{limits.LONGEST_REQUEST_S} s (408). Beyond {limits.MOST_QUEUED_REQUESTS} requests or "
    f"{limits.MOST_QUEUED_MB} MB at once, the answer is 503. If the station has tokens, send "
    "one as `Authorization: Bearer TOKEN`."
)

Name = Annotated[str, Query(alias="class")]


class Refusal(BaseModel):
    detail: str = Field(description="the cause and the remedy")


class Guess(BaseModel):
    name: str = Field(alias="class")
    score: float


class Answer(BaseModel):
    file: str = Field(description="the photo's name, if it came with one")
    answer: str = Field(description="a class, unknown or unsure")
    unsure: bool
    error: None
    top: list[Guess] = Field(description="the likeliest classes, the best first")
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
    station: Station, jobs: Jobs, power: PowerWatch, workers: Executor, is_watching: bool
) -> FastAPI:
    app = FastAPI(
        title="recil station",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,  # FastAPI's own pages load their scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
        responses={code: {"model": Refusal} for code in ("4XX", "5XX")},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    review = Review(station)
    metrics = Metrics(station, review, power)
    station.listeners.append(metrics.count)
    MultiPartParser.spool_max_size = limits.MOST_REQUEST_MB * 10**6  # the disk may be full

    @app.post(
        "/predict",
        response_model=Answer,
        openapi_extra=_body(_PHOTO | {"multipart/form-data": _FORM}),
    )
    async def predict(
        request: Request,
        keep: Annotated[bool, Query(description="keep the photo, to label it by its id")] = False,
    ) -> Response:
        """Answer a photo's bytes, or several views of one part as a multipart form."""
        with metrics.seconds.time():
            views, file = await _views_in(request)
            row = await asyncio.wrap_future(workers.submit(station.answer, views, file, keep))
        if row["error"]:
            raise HTTPException(422, f"The photo cannot be read: {row['error']}.")
        return JSONResponse(row)

    @app.get("/answers", response_model=list[Answer])
    def answers(after: Annotated[int, Query(ge=0, le=_LARGEST_ID)] = 0) -> Response:
        """List the last 100 answers whose ids are above `after`, the latest first."""
        return JSONResponse(station.answers.latest(100, after))

    @app.get("/answers/latest")
    def latest() -> dict[str, Any] | None:
        """Give the last answer, or the fault of a watched file, even if the disk has failed."""
        return station.latest

    @app.get("/health")
    def health() -> Health:
        """Say that the station answers, with which model, and with the codes of its alarms."""
        return Health(task=int(station.current().model.task or 0), alarms=[*station.alarms()])

    @app.get("/status")
    def status(request: Request) -> Status:
        """Give the alarms, the share automated, the spot checks, the energy and the versions."""
        own = {"may_teach": request.scope["may_teach"], "is_watching": is_watching}
        return status_of(station, review, power).model_copy(update=own)

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def prometheus() -> Response:
        """Give the counts and the alarms in Prometheus's format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/parts")
    def parts() -> list[str]:
        """List the classes that the model answers."""
        return station.current().model.classes

    @app.get("/parts/photo", response_class=Response, responses=_JPEG)
    def part_photo(name: Name) -> Response:
        """Give a small, typical photo of a class."""
        if not ((portrait := station.current().portraits.get(name)) and portrait.jpeg):
            raise HTTPException(404, "The run has no photo of that class.")
        return Response(portrait.jpeg, media_type="image/jpeg")

    @app.get("/review")
    def waiting() -> list[Group]:
        """List the latest spot checks, refused and doubted photos by likeness, and misfiles."""
        return review.groups()

    @app.get("/taught")
    def taught() -> list[Group]:
        """List the photos that were labelled at this station, by class."""
        return review.taught()

    @app.get("/photo", response_class=Response, responses=_JPEG)
    def photo(name: str) -> Response:
        """Give a small picture of a photo from /review or /taught."""
        return Response(review.picture(name), media_type="image/jpeg")

    @app.post("/labels")
    def label(labels: Labels) -> list[str]:
        """Give photos a class, and return their new names once they are safely on the disk."""
        return review.label(labels.photos, labels.name, labels.is_check)

    @app.post("/taught", openapi_extra=_body(_PHOTO))
    async def teach(request: Request, name: Name) -> str:
        """Add a photo's bytes to a class, which may be new. The next update learns it."""
        return await run_in_threadpool(review.teach, name, await request.body())

    @app.post("/update/prepare", status_code=204)
    def prepare() -> None:
        """Load the libraries for an update that will follow within ten minutes."""
        jobs.prepare()

    @app.post("/update", status_code=202)
    def update() -> Job:
        """Start a metered, gated update, as `recil update` does."""
        return jobs.start("update")

    @app.post("/rollback", status_code=202)
    def rollback(asked: Rollback) -> Job:
        """Start to deploy another version, as `recil rollback` does."""
        if all(one.task != asked.to for one in status_of(station, review, power).versions):
            raise HTTPException(404, f"The run does not have version {asked.to}.")
        return jobs.start("rollback", asked.to)

    @app.get("/jobs/{number}")
    def job(number: Annotated[int, InPath(ge=1)]) -> Job:
        """Say how an update or a rollback stands."""
        if not (found := jobs.job(number)):
            raise HTTPException(404, "The station knows no such job. It may have been restarted.")
        return found

    @app.post("/drift/accept", status_code=204)
    def accept_drift() -> None:
        """Take today's light, sharpness and frame for normal, which ends their alarm."""
        station.accept_drift()

    _add_pages(app)
    _add_refusals(app)
    return app


async def _views_in(request: Request) -> tuple[list[bytes], str]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return [await request.body()], ""
    async with request.form(max_files=100, max_fields=100) as form:
        files = [one for _, one in form.multi_items() if isinstance(one, UploadFile)]
        if not 0 < len(files) <= limits.MOST_VIEWS:
            raise HTTPException(422, f"Send 1 to {limits.MOST_VIEWS} photos, each as a file.")
        names = ", ".join(filter(None, (one.filename for one in files)))
        return [await one.read() for one in files], names[:250]


def _body(content: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": content}}


def _add_pages(app: FastAPI) -> None:
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return HTMLResponse(filled("station_api.html", spec=app.openapi()))

    spec = app.openapi()
    scheme = {"type": "http", "scheme": "bearer", "description": "needed if the station has any"}
    spec["components"]["securitySchemes"] = {"ask": scheme, "teach": scheme}
    for path, operations in spec["paths"].items():
        roles = ("ask", "teach") if ASKING_PATHS.fullmatch(path) else ("teach",)
        for operation in operations.values():
            operation["security"] = (
                [] if OPEN_PATHS.fullmatch(path) else [*({one: []} for one in roles), {}]
            )


def _add_refusals(app: FastAPI) -> None:
    @app.exception_handler(RecilError)
    def refused(_: Request, error: RecilError) -> Response:
        code = (
            404 if isinstance(error, GoneError) else 422 if isinstance(error, InputError) else 507
        )
        return JSONResponse({"detail": f"{error.cause} {error.remedy}"}, code)

    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> Response:
        faults = (f"{one['loc'][-1]!a}: {one['msg']}" for one in error.errors())
        return JSONResponse({"detail": "; ".join(faults)}, 422)
