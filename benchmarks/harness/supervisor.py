"""Measures cases in a child process, so that a contender that hangs or crashes costs no figure.

Neither can be caught within a process, and nor can a fault on a GPU. The child says whose turn it
is. If it dies or falls silent, another takes up the same case without that contender.
"""

import multiprocessing
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import torch

Record = dict[str, Any]
T = TypeVar("T")


class Unrecoverable(Exception):
    """A contender's failure that leaves the process unfit for the others."""


class Turns:
    """Runs the contenders of one case, and notes why any of them is `unavailable`."""

    def __init__(self, pipe: Connection, left_out: Mapping[str, str]) -> None:
        self._pipe, self._left_out = pipe, left_out
        self.unavailable: dict[str, str] = {}

    def take(self, name: str, action: Callable[[], T]) -> T | None:
        """The result of `action`, or None if `name` is unavailable."""
        if name in self._left_out:
            self.unavailable[name] = self._left_out[name]
        if name in self.unavailable:
            return None
        self._pipe.send(("turn", name))
        result = None
        try:
            result = action()
        except Unrecoverable:
            raise
        except Exception as error:
            self.unavailable[name] = _describe(error)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # After a fault on the GPU this raises, and ends the child.
        self._pipe.send(("turn", None))
        return result


Job = Callable[[Turns], Record]


def supervise(jobs: Sequence[Job], patience: float, essential: str) -> Iterator[Record]:
    """Each job's record, or `{"failed": why}` if it was its set-up or `essential` that stopped it.

    A turn may take `patience` seconds. Any other contender that stops a child is left out from
    then on. The child is forked, so the caller must not have used the GPU.
    """
    context = multiprocessing.get_context("fork")
    pending, left_out = list(jobs), dict[str, str]()
    while pending:
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(pending, writer, left_out))
        child.start()
        writer.close()
        turn, cause = None, None
        try:
            while pending and cause is None:
                kind, content = _listen(reader, child, None if turn is None else patience)
                if kind == "turn":
                    turn = content
                elif kind == "record":
                    pending.pop(0)
                    yield content
                else:
                    cause = content
        finally:
            child.kill()
            child.join()
        if cause and turn in (None, essential):
            pending.pop(0)
            yield {"failed": cause}
        elif cause:
            left_out[turn] = cause


def _listen(reader: Connection, child: Any, patience: float | None) -> tuple[str, Any]:
    if not reader.poll(patience):
        return "stopped", f"a call took over {patience:g} s"
    try:
        return reader.recv()
    except EOFError:
        child.join()
        return "stopped", f"the process died with status {child.exitcode}"


def _work(jobs: Sequence[Job], pipe: Connection, left_out: Mapping[str, str]) -> None:
    try:
        for job in jobs:
            pipe.send(("record", job(Turns(pipe, left_out))))
    except Exception as error:
        traceback.print_exc()
        pipe.send(("stopped", _describe(error)))


def _describe(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
