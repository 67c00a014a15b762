"""The survey's processes, each under a limit of time and memory.

Run as a script with ``gcnkit`` or ``peer``, this reads a feature and a directory as JSON from each
input line, and prints that call's cost. With the two as arguments, it makes one call and exits.
"""

import ctypes
import gc
import json
import os
import subprocess
import sys
import threading
import time
import warnings
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

MODULES = {"gcnkit": "survey_features", "peer": "survey_peers"}
# Short calls are repeated for this many seconds, and the median is taken.
MIN_REPEAT_SECONDS = 0.1


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


class MeasurementError(Exception):
    """Its message replaces the table cell."""


class Limits(NamedTuple):
    seconds: float
    gigabytes: float


def read_megabytes(field, process="self"):
    """Return ``field`` of /proc/PID/status: VmRSS for current memory, VmHWM for the peak."""
    with suppress(OSError, StopIteration):
        lines = Path(f"/proc/{process}/status").read_text().splitlines()
        return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))
    return 0


@contextmanager
def enforce_limits(process, limits):
    """Kill ``process`` if it exceeds ``limits`` during the block."""
    done, deadline, violations = threading.Event(), time.monotonic() + limits.seconds, []

    def poll_process():
        while not violations and not done.wait(0.1):
            if time.monotonic() > deadline:
                violations.append(f"over {limits.seconds:g} s")
            elif read_megabytes("VmRSS", process.pid) > 1024 * limits.gigabytes:
                violations.append(f"over {limits.gigabytes:g} GB")
        if violations:
            process.kill()

    threading.Thread(target=poll_process, daemon=True).start()
    try:
        yield
    finally:
        done.set()
    if violations:
        raise MeasurementError(violations[0])


def measure_process(arguments, limits):
    """Return the cost of a whole Python process with ``arguments``."""
    start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    with process, enforce_limits(process, limits):
        error_output = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.stderr.buffer.write(error_output)
        raise MeasurementError("failed")
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - start, cpu, usage.ru_maxrss / 1024)


class Worker:
    """A contender's long-lived process. After a failure the next call starts another."""

    def __init__(self, contender, limits):
        self.contender, self.limits, self.process = contender, limits, None

    def measure_call(self, name, directory, saves_model):
        if self.process is None:
            command, pipe = [sys.executable, __file__, self.contender], subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        try:
            with enforce_limits(self.process, self.limits):
                print(
                    json.dumps([name, str(directory), saves_model]),
                    file=self.process.stdin,
                    flush=True,
                )
                response = self.process.stdout.readline()
            if not response:
                raise MeasurementError("failed")
        except MeasurementError:
            self.close()
            raise
        return Cost(*json.loads(response))

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None


def measure_function(call):
    """Return the result and the cost of ``call``. Memory is the peak above the initial level."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    before, wall, cpu = read_megabytes("VmRSS"), time.perf_counter(), time.process_time()
    result = call()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return result, Cost(wall, cpu, read_megabytes("VmHWM") - before)


def serve_requests(module):
    warmed_up = set()
    for line in sys.stdin:
        name, directory, saves_model = json.loads(line)
        if name not in warmed_up:  # Imports and kernels are loaded by a call that does not count.
            module.build_call(name, Path(directory))()
            warmed_up.add(name)
            gc.freeze()
        costs, deadline = [], time.perf_counter() + MIN_REPEAT_SECONDS
        while not costs or time.perf_counter() < deadline:
            result, cost = measure_function(module.build_call(name, Path(directory)))
            costs.append(cost)
        if saves_model:
            module.save_model(name, Path(directory), result)
        del result
        print(json.dumps(sorted(costs)[len(costs) // 2]), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    contender, *job = sys.argv[1:]
    if job:
        import_module(MODULES[contender]).build_call(job[0], Path(job[1]))()
    else:
        serve_requests(import_module(MODULES[contender]))
