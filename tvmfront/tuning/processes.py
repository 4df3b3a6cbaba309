"""Worker processes, which may crash or hang, and the lock that keeps cores for measuring."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple

from .. import system
from .._native import thread_count, unbind_this_thread
from ..base.errors import Error, ScheduleError, TuningError

# A fresh interpreter never runs the user's script again. TVM would import PyTorch, for seconds.
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); sys.modules['torch'] = None; "
    "from tvmfront.tuning.processes import serve; serve(int(sys.argv[2]))"
)


class Failure(NamedTuple):
    status: str
    message: str


class Worker:
    """Calls functions in a process of its own. `setup` runs first, and again after any death."""

    def __init__(self, setup: Callable[..., object], *args: object) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self.deadline = self._seconds = 0.0
        self._setup, self._state = (setup, args), "cold"

    def set_up_with(self, setup: Callable[..., object], *args: object) -> None:
        self.settle()
        self._setup, self._state = (setup, args), "cold"

    def warm_up(self) -> None:
        """Does not wait."""
        if self._state == "cold":
            if self._process is None:
                self._start()
            self.send(self._setup[0], *self._setup[1], seconds=None)
            self._state = "warming"

    def settle(self) -> None:
        """Waits until it is idle."""
        if self._state == "warming":
            if isinstance(answer := self.receive(), Failure):
                raise TuningError(f"a worker process could not start: {answer.message}")
            self._state = "ready"

    def prepare(self) -> None:
        self.warm_up()
        self.settle()

    def _start(self) -> None:
        self.connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        paths = json.dumps([os.path.abspath(path) for path in sys.path])
        settings = {"TVMFRONT_NUM_THREADS": str(thread_count()), "OPENBLAS_NUM_THREADS": "1"}
        try:
            with theirs, _unbound():
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, paths, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | settings,
                    start_new_session=True,  # So that Ctrl-C reaches only the tuner.
                )
        except OSError as error:
            raise TuningError(f"cannot start a worker process: {error}") from None

    def send(self, function: Callable[..., object], *args: object, seconds: float | None) -> None:
        self._seconds = seconds or 0.0
        self.deadline = time.monotonic() + (seconds or 1e6)
        with contextlib.suppress(OSError):  # `receive` finds out why.
            self.connection.send((function, args))

    def receive(self) -> Any:
        """The function's result, or a `Failure`."""
        assert self._process is not None
        try:
            if self.connection.poll(max(self.deadline - time.monotonic(), 0)):
                return self.connection.recv()
            failure = Failure("timeout", f"it was stopped after {self._seconds:.3g} s")
        except (EOFError, OSError):
            code = self._process.wait()
            self._log.seek(0)
            last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            failure = Failure("crashed", f"its process {ending(code)}" + f": {last}" * bool(last))
        self.stop()
        return failure

    def call(self, function: Callable[..., object], *args: object, seconds: float | None) -> Any:
        self.prepare()
        self.send(function, *args, seconds=seconds)
        return self.receive()

    def stop(self) -> None:
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self.connection.close()
            self._log.close()
        self._process, self._state = None, "cold"


def first_to_answer(workers: Sequence[Worker], until: float) -> Worker | None:
    """Or the first to run out of time. None if `until` comes before either."""
    soonest = min(workers, key=lambda worker: worker.deadline)
    seconds = max(min(soonest.deadline, until) - time.monotonic(), 0)
    if ready := wait([worker.connection for worker in workers], seconds):
        return next(worker for worker in workers if worker.connection in ready)
    return soonest if soonest.deadline <= until else None


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    threading.Thread(target=_end_with_the_tuner, args=[descriptor], daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while True:
        function, args = connection.recv()
        try:
            answer = function(*args)
        except Error as error:
            answer = Failure(
                "illegal" if isinstance(error, ScheduleError) else "failed", str(error)
            )
        except MemoryError:
            answer = Failure("failed", "it needed more than the limit on memory")
        connection.send(answer)


def _end_with_the_tuner(descriptor: int) -> None:
    system.wait_for_hang_up(descriptor)
    os.killpg(0, signal.SIGKILL)


def ending(code: int) -> str:
    return (
        f"was killed by signal {-code} ({signal.strsignal(-code)})"
        if code < 0
        else f"exited with status {code}"
    )


def limit_memory(more_bytes: int) -> None:
    """Beyond what it has now. Only writable memory counts, since drivers reserve much more."""
    used, hard = system.writable_bytes(), resource.getrlimit(resource.RLIMIT_DATA)[1]
    limit = used + more_bytes if hard == resource.RLIM_INFINITY else min(used + more_bytes, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


@contextlib.contextmanager
def _unbound() -> Iterator[None]:
    """OpenMP may have bound this thread to one core, which a process that it starts inherits."""
    own = system.allowed_cores()
    unbind_this_thread()
    try:
        yield
    finally:
        system.restrict_to_cores(own)


@contextlib.contextmanager
def cores(alone: bool) -> Iterator[None]:
    """Among all of this user's tuners on these cores: many may compile, or one may measure."""
    with _unbound():
        which = zlib.crc32(repr(sorted(system.allowed_cores())).encode())
    path = os.path.join(tempfile.gettempdir(), f"tvmfront-{os.getuid()}-{which:x}")
    with contextlib.ExitStack() as held:
        # The turnstile keeps a stream of compilers from starving a measurement.
        with contextlib.suppress(OSError), _locked(f"{path}.turn", fcntl.LOCK_EX):
            held.enter_context(_locked(f"{path}.lock", fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
        yield


@contextlib.contextmanager
def _locked(path: str, kind: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)
