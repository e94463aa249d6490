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


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    json_option: bool = False  # whether it writes a result to the path after `--json`
    cannot_run: str | None = None  # what it prints on a machine that it does not support
    required: bool = True  # whether the whole fails with it


class _Running:
    def __init__(self, step: Step, environment: dict[str, str], folder: Path) -> None:
        self.step, self.started = step, time.monotonic()
        self.log, self.result = folder / f"{step.name}.log", folder / f"{step.name}.json"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*step.command, *(["--json", str(self.result)] if step.json_option else [])],
                cwd=ROOT,
                env=os.environ | environment | step.environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def stop(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)  # with its compilers or workers
            self.process.wait()

    def record(self) -> dict[str, Any]:
        code, output = self.process.poll(), self.log.read_text(errors="replace")
        status = "timed out" if code is None else "failed" if code else "passed"
        if code and self.step.cannot_run and self.step.cannot_run in output:
            status = "skipped"
        lines, kept = output.splitlines(), 5 if status in ("passed", "skipped") else 75
        return {
            "status": status,
            "required": self.step.required,
            "seconds": round(time.monotonic() - self.started, 1),
            "output": lines if len(lines) <= 2 * kept else [*lines[:kept], "...", *lines[-kept:]],
            "result": json.loads(self.result.read_text()) if self.result.exists() else None,
        }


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
        deadline = time.monotonic() + share * (self.deadline - time.monotonic())
        with contextlib.ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            pending = []
            for step in steps:
                pending.append(_Running(step, self.environment, folder))
                cleanup.callback(pending[-1].stop)
            while pending:
                time.sleep(0.1)
                for running in pending.copy():
                    if running.process.poll() is not None or time.monotonic() > deadline:
                        pending.remove(running)
                        self._note(running.step.name, running.record())

    def skip(self, name: str, reason: str) -> None:
        self._note(name, {"status": "skipped", "required": False, "seconds": 0, "output": [reason]})

    def passed(self) -> bool:
        required = (record for record in self.records.values() if record["required"])
        return all(record["status"] in ("passed", "skipped") for record in required)

    def _note(self, name: str, record: dict[str, Any]) -> None:
        self.records[name] = record
        details = [] if record["status"] == "passed" else record["output"]
        heading = f"{name}: {record['status']} ({record['seconds']} s)"
        print(heading, *details, sep="\n    ", flush=True)
        self.after_each(self)
