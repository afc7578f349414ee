"""One engine with one model, in a process of its own that is stopped between its turns.

Stopping it matters: some engines' idle threads spin, and would slow the next engine down.
"""

import json
import os
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, Runner
from numpy.typing import NDArray


class EngineError(Exception):
    pass


class Worker:
    def __init__(self, engine: str, model: Path, inputs: Path, threads: int, folder: Path) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")
        arguments = [__file__, engine, model, inputs, threads, folder, self._scratch.name]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                bufsize=1,
            )
        self.startup: dict[str, float] = self._reply()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()
        self._scratch.cleanup()

    def outputs(self) -> list[NDArray[Any]]:
        with np.load(Path(self._scratch.name, "outputs.npz")) as arrays:
            return list(arrays.values())

    def turn(self, seconds: float) -> float:
        """The median run, in milliseconds."""
        self._process.send_signal(signal.SIGCONT)
        print(seconds, file=self._process.stdin)
        return self._reply()

    def _reply(self) -> Any:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            self._process.send_signal(signal.SIGSTOP)
            return json.loads(line)
        status = self._process.wait()
        last_lines = self._log.read_text(errors="replace").strip().splitlines() or [""]
        self.__exit__()
        raise EngineError(f"exit status {status}: {last_lines[-1][:160]}")


def peak_megabytes(reset: bool = False) -> float:
    """Linux can forget the peak that the imports reached; elsewhere that may hide some growth."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def time_turn(run: Runner, seconds: float) -> float:
    times: list[float] = []
    now = time.perf_counter()
    deadline = now + seconds
    while now < deadline:
        before = now
        run()
        now = time.perf_counter()
        times.append((now - before) * 1000)
    # The first run finds the caches as the last engine left them.
    return statistics.median(times[1:] or times)


def serve(name: str, onnx: str, saved: str, threads: str, folder: str, out: str) -> Iterator[Any]:
    if hasattr(os, "sched_setaffinity"):  # Cores can differ, so all engines get the same ones.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])
    engine, inputs = ENGINES[name], dict(np.load(saved))
    model = engine.convert(Path(onnx), inputs, Path(folder))
    load = engine.loader()

    baseline, start = peak_megabytes(reset=True), time.perf_counter()
    run = load(model, inputs, int(threads))
    run()
    milliseconds = (time.perf_counter() - start) * 1000
    outputs = run()  # Some engines lay out their memory on the second run.
    megabytes = max(peak_megabytes() - baseline, 0.1)
    np.savez(Path(out, "outputs.npz"), *outputs)
    yield {"milliseconds": milliseconds, "megabytes": megabytes}
    for line in sys.stdin:
        yield time_turn(run, float(line))


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # Some engines print as they go.
        for reply in serve(*sys.argv[1:]):
            print(json.dumps(reply), file=replies, flush=True)
