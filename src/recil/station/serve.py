"""Starts the station, and runs it until it is interrupted."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import uvicorn

from recil.config.resolve import resolve_meter
from recil.errors import InputError, RecilError, reason_for, writing_to
from recil.host import host_name, usable_cores
from recil.locks import LockHeldError, holding
from recil.logs import log, result_log
from recil.runs.class_summaries import complete_class_summaries
from recil.runs.folder import STATION, TAUGHT, Run
from recil.station.answer_log import AnswerLog
from recil.station.api import make_app
from recil.station.guard import KEEP_ALIVE_S, Guard, ImpatientProtocol, Tokens, is_loopback
from recil.station.jobs import Jobs
from recil.station.mqtt import Publisher
from recil.station.power import PowerWatch
from recil.station.settings import ServeSettings
from recil.station.station import Station
from recil.station.watch import Watcher, check_watched_folder
from recil.units import counted

_MOST_WORKERS = 4  # each holds a photo at full size
_MEMORY_LOG_MB = 20


def serve_run(folder: Path, settings: ServeSettings) -> None:
    tokens, run = Tokens.for_host(settings.host), Run.open(folder)
    if not run.results.deployed_task:
        raise InputError(f"{folder} has no model yet.", "Wait for its first task, or resume it.")
    if settings.watch:
        check_watched_folder(settings.watch, run)
    with ExitStack() as stack:
        listener = stack.enter_context(_listening(settings))
        _claim(folder, stack)
        complete_class_summaries(run)
        count = max(1, min(_MOST_WORKERS, usable_cores() // settings.threads))
        station = _station(folder, settings, count)
        stack.callback(station.answers.close)
        power = stack.enter_context(closing(PowerWatch(settings.meter or _meter_of(run), station)))
        station.listeners.append(lambda _: power.count_part())
        jobs = stack.enter_context(closing(Jobs(station, power)))
        if settings.mqtt:
            broker = stack.enter_context(closing(Publisher(settings.mqtt, station)))
            station.listeners.append(broker.publish)
        workers = stack.enter_context(ThreadPoolExecutor(count))
        app = make_app(station, jobs, power, workers, is_watching=bool(settings.watch))
        server = _server(Guard(app, tokens), settings)
        if settings.watch:
            stack.enter_context(closing(Watcher(settings.watch, station, workers)))
        _announce(station, settings, listener.getsockname()[1])
        server.run([listener])


def _listening(settings: ServeSettings) -> socket.socket:
    host = settings.host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, settings.port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {settings.port}: {reason_for(error)}.",
            "Give --host an address of this machine, and --port one that no other program has.",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _claim(folder: Path, stack: ExitStack) -> None:
    try:
        with writing_to(folder):
            for name in (STATION, TAUGHT):
                (folder / name).mkdir(exist_ok=True)
            stack.enter_context(holding(folder / STATION / ".lock", "recil serve"))
    except LockHeldError as holder:
        raise InputError(
            f"{folder} is already served by {holder}.", "Stop that, or serve a copy of the folder."
        ) from None


def _station(folder: Path, settings: ServeSettings, workers: int) -> Station:
    try:
        answers = AnswerLog(folder / STATION / "log.sqlite3", settings.log_mb)
    except RecilError as error:  # the line must run, even with a full disk
        station = Station(folder, settings, AnswerLog(":memory:", _MEMORY_LOG_MB), workers)
        station.report("log", "The log cannot be opened. Call your engineer.", error)
        return station
    return Station(folder, settings, answers, workers)


def _meter_of(run: Run) -> str:
    """Return the run's meter, unless that would measure the machine that the run is copied from."""
    is_home = run.results.environment.get("host") == host_name()
    return run.results.typed_settings.meter if is_home else resolve_meter("auto")


def _server(app: Guard, settings: ServeSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=ImpatientProtocol,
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


def _announce(station: Station, settings: ServeSettings, port: int) -> None:
    model, host = station.current().model, settings.host.strip("[]")
    if not (settings.certificate or is_loopback(host)):
        log.warning(
            "without --certificate, tokens cross the network in plain text, and browsers on "
            "other machines will not show a live camera"
        )
    host = host_name() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    classes = counted(len(model.classes), "class", "classes")
    address = f"http{'s' if settings.certificate else ''}://{host}:{port}/"
    result_log.info(f"The model of task {model.task}, with {classes}, answers at {address}")
