"""Starts the station, and runs it until it is interrupted."""

import socket
import ssl
from contextlib import ExitStack, closing
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from recil.config.resolve import resolve_meter
from recil.errors import InputError, reason_for
from recil.host import host_name, usable_cores
from recil.logs import log, result_log
from recil.runs.class_summaries import complete_class_summaries
from recil.runs.folder import Run
from recil.station.answer_log import AnswerLog
from recil.station.api import make_app
from recil.station.guard import (
    KEEP_ALIVE_S,
    HeaderLimitProtocol,
    RequestGuard,
    is_loopback,
    read_tokens,
)
from recil.station.jobs import JobQueue
from recil.station.mqtt import MqttPublisher
from recil.station.power import PowerMonitor
from recil.station.settings import ServeSettings
from recil.station.station import StationService
from recil.station.watch import FolderWatcher, check_watched_folder
from recil.units import counted

_MAX_WORKERS = 4  # each holds a photo at full size


def serve_run(folder: Path, settings: ServeSettings) -> None:
    """Serve the deployed model of the run in `folder`, until the process is interrupted."""
    tokens = read_tokens(settings.host)
    run = Run.open(folder)
    if not run.results.deployed_task:
        raise InputError(f"{folder} has no model yet.", "Wait for its first task, or resume it.")
    if settings.watch:
        check_watched_folder(settings.watch, run)

    with ExitStack() as stack:
        server_socket = stack.enter_context(_open_socket(settings))
        answers = stack.enter_context(closing(AnswerLog(folder, settings.log_mb)))
        complete_class_summaries(run)

        workers = max(1, min(_MAX_WORKERS, usable_cores() // settings.threads))
        station = stack.enter_context(closing(StationService(folder, settings, answers, workers)))

        meter_name = settings.meter or _default_meter(run)
        power = stack.enter_context(closing(PowerMonitor(meter_name, station)))
        station.on_answer.append(lambda _: power.count_part())
        jobs = stack.enter_context(closing(JobQueue(station, power)))
        if settings.mqtt:
            mqtt = MqttPublisher(settings.mqtt, folder, station.equipment)
            stack.enter_context(closing(mqtt))
            station.on_answer.append(mqtt.publish_answer)
            station.on_decision.append(mqtt.publish_decision)

        app = make_app(station, jobs, power, is_watching=bool(settings.watch))
        server = _make_server(RequestGuard(app, tokens), settings)
        if settings.watch:
            stack.enter_context(closing(FolderWatcher(settings.watch, station)))

        _, port, *_ = server_socket.getsockname()
        _log_address(station, settings, port)
        server.run([server_socket])


def _open_socket(settings: ServeSettings) -> socket.socket:
    host = settings.host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server_socket = socket.create_server((host, settings.port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {settings.port}: {reason_for(error)}.",
            "Give --host an address of this machine, and --port one that no other program has.",
        ) from None
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server_socket


def _default_meter(run: Run) -> str:
    """Return the run's meter, unless that would measure the machine that the run is copied from."""
    if run.results.environment.get("host") == host_name():
        return run.results.typed_settings.meter
    return resolve_meter("auto")


def _make_server(app: ASGIApp, settings: ServeSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=HeaderLimitProtocol,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=5,
        ssl_certfile=settings.certificate,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise InputError(
            f"Cannot use the certificate {settings.certificate}: {reason_for(error)}.",
            "Give --certificate one PEM file with the certificate and its private key.",
        ) from None
    return uvicorn.Server(config)


def _log_address(station: StationService, settings: ServeSettings, port: int) -> None:
    model = station.current().model
    host = settings.host.strip("[]")
    if not settings.certificate and not is_loopback(host):
        log.warning(
            "without --certificate, tokens cross the network in plain text, and browsers on "
            "other machines will not show a live camera"
        )

    scheme = "https" if settings.certificate else "http"
    url = f"{scheme}://{_host_in_url(host)}:{port}/"
    classes = counted(len(model.classes), "class", "classes")
    result_log.info(f"The model of task {model.task}, with {classes}, answers at {url}")


def _host_in_url(host: str) -> str:
    if host in ("0.0.0.0", "::"):  # all interfaces
        return host_name()
    is_ipv6 = ":" in host
    return f"[{host}]" if is_ipv6 else host
