"""Shares work among copies of this process, since lowering holds the GIL."""

from __future__ import annotations

import contextlib
import os
import signal
import warnings
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn, TypeVar, cast

Job = TypeVar("Job")
Result = TypeVar("Result")


def in_forks(
    work: Callable[[Job], Result], jobs: Sequence[Job], processes: int
) -> Generator[tuple[Job, Result]]:
    """Yields results as they come. Closing it, as Ctrl-C does, ends the other processes.

    A job that fails in one of them is done again here, where its error can be raised.
    """
    waiting = list(reversed(range(len(jobs))))
    children: dict[Connection, int] = {}
    busy: dict[Connection, int] = {}

    def give_work(child: Connection) -> None:
        if waiting:
            busy[child] = waiting.pop()
            with contextlib.suppress(OSError):  # It has died, which reading will show.
                child.send(busy[child])

    try:
        with contextlib.suppress(OSError):  # With no more processes to be had, these must do.
            while len(children) < min(processes, len(jobs)) > 1:
                give_work(_start(lambda number: work(jobs[number]), children))
        while busy:
            for child in cast("list[Connection]", wait(list(busy))):
                job = jobs[busy.pop(child)]
                try:
                    result = child.recv()
                except (EOFError, OSError):
                    result = work(job)
                else:
                    give_work(child)
                yield job, result
    finally:
        for child, process in children.items():
            child.close()
            with contextlib.suppress(OSError):  # The user's program may reap children itself.
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)
    for number in reversed(waiting):
        yield jobs[number], work(jobs[number])


def _start(work: Callable[[int], object], children: dict[Connection, int]) -> Connection:
    ours, theirs = Pipe()
    with theirs, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About other threads, which the child has no need of.
        if not (process := os.fork()):
            _serve(work, theirs, [ours, *children])
        children[ours] = process
    return ours


def _serve(work: Callable[[int], object], parent: Connection, others: list[Connection]) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for each in others:  # So that the parent's death ends every child.
            each.close()
        while True:
            parent.send(work(parent.recv()))
    finally:
        os._exit(0)
