"""Runs the user's program as a shell would, and yields each line of its output with its time."""

import os
import pty
import re
import selectors
import signal
import subprocess
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from typing import NamedTuple

from recil.energy.clock import now_s
from recil.errors import InputError, reason_for

_STDOUT = 1
_STDERR = 2
_CHUNK_BYTES = 1 << 16
_MAX_LINE_BYTES = 1 << 16
_POLL_S = 0.2
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

# A terminal or a scheduler sends these to all of a job's processes.
_SIGNALS_FOR_GROUP = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGWINCH,
    signal.SIGCONT,
)
# These ask for a checkpoint, and would end a worker that does not expect them.
_SIGNALS_FOR_PROGRAM = (signal.SIGUSR1, signal.SIGUSR2)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

# This waits until its input closes, which also happens if recil is killed, and then ends the group.
_GUARD = 'read _; kill -s TERM -- "-$1" && sleep 2 && kill -s KILL -- "-$1"'


class Line(NamedTuple):
    """A line of output without its colours, and the Unix time at which it arrived."""

    text: str
    arrived_s: float


class Program:
    """A running command. `running` makes one.

    Attributes:
        lines: The lines of its two outputs as they arrive, and then None.
        started_s: When it was started, in Unix seconds.
        ended_s: When it ended. This is set before `lines` gets None.
        was_told_to_stop: Whether it has been passed a signal that ends a program.
    """

    def __init__(self, process: subprocess.Popen[bytes], started_s: float) -> None:
        self.lines: SimpleQueue[Line | None] = SimpleQueue()
        self.started_s = started_s
        self.ended_s = 0.0
        self.was_told_to_stop = False
        self._process = process

    @property
    def exit_status(self) -> int:
        """Its exit status, as a shell reports it. This waits for its end."""
        code = self._process.wait()
        return code if code >= 0 else 128 - code

    def pass_signal_on(self, number: int, _frame: object) -> None:
        self.was_told_to_stop |= number in STOP_SIGNALS
        with suppress(ProcessLookupError):
            if number in _SIGNALS_FOR_PROGRAM:
                self._process.send_signal(number)
            elif number == signal.SIGTSTP:  # its group has no terminal, and would ignore that one
                os.killpg(self._process.pid, signal.SIGSTOP)
                os.kill(os.getpid(), signal.SIGSTOP)
            else:
                os.killpg(self._process.pid, number)

    def relay(self, outputs: dict[int, int]) -> None:
        """Copy from each descriptor to the one that it maps to, until the program has ended."""
        unfinished = dict.fromkeys(outputs, b"")
        with selectors.DefaultSelector() as selector:
            for source in outputs:
                selector.register(source, selectors.EVENT_READ)
            while selector.get_map():
                # A process that it has left behind may keep the outputs open for ever.
                has_ended = self._process.poll() is not None
                ready = selector.select(0 if has_ended else _POLL_S)
                if has_ended and not ready:
                    break
                for key, _ in ready:
                    if chunk := _copy_chunk(key.fd, outputs[key.fd]):
                        unfinished[key.fd] = self._queue_lines(unfinished[key.fd], chunk)
                    else:
                        selector.unregister(key.fd)
                        os.close(key.fd)

        self._process.wait()
        for rest in unfinished.values():
            self._queue_lines(rest, _Chunk(b"\n", now_s()))
        self.ended_s = now_s()
        self.lines.put(None)

    def _queue_lines(self, unfinished: bytes, chunk: "_Chunk") -> bytes:
        """Queue the lines that a chunk completes, and return the start of the next one."""
        *lines, rest = re.split(rb"[\r\n]", unfinished + chunk.content)
        for line in filter(None, lines):
            text = _COLOUR_CODE.sub("", line.decode(errors="replace"))
            self.lines.put(Line(text, chunk.arrived_s))
        return rest[-_MAX_LINE_BYTES:]


class _Chunk(NamedTuple):
    content: bytes
    arrived_s: float


def _copy_chunk(source: int, target: int) -> _Chunk | None:
    """Copy what has arrived, and return it. Return None if either side has closed."""
    try:
        chunk = _Chunk(os.read(source, _CHUNK_BYTES), now_s())
        unwritten = chunk.content
        while unwritten:
            unwritten = unwritten[os.write(target, unwritten) :]
    except OSError:  # which is how a terminal's end shows
        return None
    return chunk if chunk.content else None


@contextmanager
def running(command: Sequence[str], reads_output: bool) -> Iterator[Program]:
    """Start a command, and pass signals on to it. None of its processes outlasts the block.

    Args:
        command: The program and its arguments.
        reads_output: Whether `lines` are needed. If not, it writes straight to recil's outputs.
    """
    with ExitStack() as stack:
        channels = {target: _channel_to(target) for target in (_STDOUT, _STDERR) if reads_output}
        write_ends = {target: write_end for target, (_, write_end) in channels.items()}
        started_s = now_s()
        try:
            # In a session of its own, it gets each signal once, and its processes can be found.
            process = subprocess.Popen(
                command,
                stdout=write_ends.get(_STDOUT),
                stderr=write_ends.get(_STDERR),
                env={"PYTHONUNBUFFERED": "1", **os.environ},  # for a Python behind a pipe
                start_new_session=True,
            )
        except OSError as error:
            raise cannot_start_error(command[0], reason_for(error)) from None
        finally:
            for write_end in write_ends.values():
                os.close(write_end)
        stack.enter_context(_guard_of(process.pid))

        program = Program(process, started_s)
        for number in (*_SIGNALS_FOR_GROUP, *_SIGNALS_FOR_PROGRAM, signal.SIGTSTP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                earlier_handler = signal.signal(number, program.pass_signal_on)
                stack.callback(signal.signal, number, earlier_handler)

        outputs = {read_end: target for target, (read_end, _) in channels.items()}
        threading.Thread(target=program.relay, args=[outputs], daemon=True).start()
        yield program


def cannot_start_error(program: str, reason: str) -> InputError:
    return InputError(
        f"Cannot start {program}: {reason}.",
        "Put the command after --, as you would type it: recil track --method NAME -- python a.py",
    )


def _channel_to(target: int) -> tuple[int, int]:
    """Return the read end and the write end of a channel for one of the program's outputs.

    The standard output is always a terminal, since a program holds lines back from anything else.
    """
    if target == _STDERR and not os.isatty(target):
        return os.pipe()
    read_end, write_end = pty.openpty()
    tty.setraw(write_end)  # so that every byte passes unchanged
    if os.isatty(target):
        termios.tcsetwinsize(write_end, termios.tcgetwinsize(target))
    return read_end, write_end


def _guard_of(group_id: int) -> subprocess.Popen[bytes]:
    """Start a process that ends a process group when its `with` block ends, or recil does."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "recil-guard", str(group_id)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
