"""Runs commands in the checkout against one deadline, and records how each ends."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
GRACE_SECONDS = 8  # for an interrupted step to say what it found


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    json_option: bool = False  # whether it writes a result to the path after `--json`
    cannot_run: str | None = None  # what it prints on a machine that it does not support
    may_time_out: bool = False  # without failing the whole


class _Running:
    def __init__(self, step: Step, environment: dict[str, str], folder: Path) -> None:
        self.step, self.started, self.timed_out = step, time.monotonic(), False
        self.log, self.result = folder / f"{step.name}.log", folder / f"{step.name}.json"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*step.command, *(["--json", str(self.result)] if step.json_option else [])],
                cwd=ROOT,
                env=os.environ | environment | step.environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # A shell's background job would hand on its deafness to interrupts.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def is_running(self) -> bool:
        return self.process.poll() is None

    def interrupt(self) -> None:
        if not self.timed_out:
            self.timed_out = True
            os.kill(self.process.pid, signal.SIGINT)

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # with its compilers or workers
        self.process.wait()

    def record(self) -> dict[str, Any]:
        code, output = self.process.poll(), self.log.read_text(errors="replace")
        status = "timed out" if self.timed_out else "failed" if code else "passed"
        if code and self.step.cannot_run and self.step.cannot_run in output:
            status = "skipped"
        lines, kept = output.splitlines(), 15 if status in ("passed", "skipped") else 150
        return {
            "status": status,
            "ok": status != "failed" and (status != "timed out" or self.step.may_time_out),
            "seconds": round(time.monotonic() - self.started, 1),
            "output": lines if len(lines) <= 2 * kept else [*lines[:kept], "...", *lines[-kept:]],
            "result": json.loads(self.result.read_text()) if self.result.exists() else None,
        }


def _unstarted(status: str, ok: bool, reason: str) -> dict[str, Any]:
    return {"status": status, "ok": ok, "seconds": 0, "output": [reason]}


class Steps:
    def __init__(
        self,
        environment: dict[str, str],
        time_limit: float,
        after_each: Callable[["Steps"], None] = lambda _: None,
    ) -> None:
        self.after_each = after_each
        self.records: dict[str, dict[str, Any]] = {}
        self.environment = environment
        self.deadline = time.monotonic() + time_limit

    def run(self, *steps: Step, share: float) -> None:
        """Runs `steps` side by side, for at most `share` of the time that is left."""
        left = self.deadline - time.monotonic() - GRACE_SECONDS
        deadline = time.monotonic() + share * left
        with contextlib.ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            pending = []
            for step in steps:
                if left <= 0:
                    self._note(
                        step.name, _unstarted("timed out", step.may_time_out, "no time left")
                    )
                    continue
                pending.append(_Running(step, self.environment, folder))
                cleanup.callback(pending[-1].stop)
            while pending:
                time.sleep(0.1)
                overtime = time.monotonic() - deadline
                for running in pending.copy():
                    if overtime > 0 and running.is_running():
                        running.interrupt()
                    if overtime > GRACE_SECONDS or not running.is_running():
                        running.stop()
                        pending.remove(running)
                        self._note(running.step.name, running.record())

    def skip(self, name: str, reason: str) -> None:
        self._note(name, _unstarted("skipped", True, reason))

    def passed(self) -> bool:
        return all(record["ok"] for record in self.records.values())

    def _note(self, name: str, record: dict[str, Any]) -> None:
        self.records[name] = record
        details = [] if record["status"] == "passed" else record["output"]
        heading = f"{name}: {record['status']} ({record['seconds']} s)"
        print(heading, *details, sep="\n    ", flush=True)
        self.after_each(self)
