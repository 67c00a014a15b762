"""Time a training step, or a whole fit, beside PyTorch Geometric and DGL.

    python benchmarks/training.py step [CASE ...] [--dgl PYTHON] [--tutorial]
    python benchmarks/training.py fit cora large
    python benchmarks/training.py step --device cuda

Each contender has a process of its own, for its peak memory. They take turns, so that a machine
whose speed drifts slows them alike. DGL needs an older torch: give its environment's Python.
On a GPU the clock is read once the device is idle, and its peak allocated memory is printed too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

import cases
import numpy as np
import torch


def send_request(worker, job, count):
    print(job, count, file=worker.stdin, flush=True)
    return json.loads(next(line for line in worker.stdout if line.startswith("{")))


def compare_contenders(job, name, directory, interpreters, rounds, epochs, device):
    """Return each contender's median time in seconds, and its last response."""
    script, is_small = Path(__file__).with_name("contenders.py"), cases.CASES[name].is_small
    with ExitStack() as stack:
        workers, times, responses = {}, {contender: [] for contender in interpreters}, {}
        for contender, python in interpreters.items():
            command = [python, script, contender, name, directory, device]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            workers[contender] = stack.enter_context(subprocess.Popen(command, **pipes))
            send_request(workers[contender], job, 1)
        for _ in range(rounds or (7 if is_small else 3)):
            for contender, worker in workers.items():
                steps = {"gcnkit": (200, 5), "tuned PyG": (40, 1)}.get(contender, (3, 1))[
                    not is_small
                ]
                steps = steps if device == "cpu" else 500 if contender == "gcnkit" else 50
                count = steps if job == "step" else epochs or (200 if is_small else 30)
                responses[contender] = send_request(worker, job, count)
                times[contender] += responses[contender]["times"]
    return {contender: median(each) for contender, each in times.items()}, responses


def measure_machine_rates():
    """Return the peak dense operations and copied bytes per second, reads and writes counted."""

    def measure_rate(amount, work):
        times = []
        for _ in range(8):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return amount / min(times)

    square, long = np.ones((2048, 2048), np.float32), torch.from_numpy(np.ones((2, 1 << 26), "f4"))
    copying = measure_rate(2 * long[0].nbytes, lambda: long[0].copy_(long[1]))
    return measure_rate(2 * 2048**3, lambda: square @ square), copying


def estimate_lower_bound(case, directory, rates):
    """Return a step's minimum seconds: its dense products, plus the bytes of its other passes.

    Only the rows that the loss depends on count, and the first propagation is done beforehand.
    """
    adjacency, _, _, split_codes = cases.read_case(directory)
    is_needed, operations, byte_count = split_codes == cases.TRAIN, 0, 0
    (first, *later) = pairwise(case.widths)
    for in_width, out_width in reversed(later):
        rows, entries = is_needed.sum(), adjacency[is_needed].nnz + is_needed.sum()
        is_needed = is_needed | (adjacency @ is_needed > 0)
        narrow = min(in_width, out_width)
        operations += (
            6 * (rows if in_width <= out_width else is_needed.sum()) * in_width * out_width
        )
        byte_count += 2 * entries * (4 * narrow + 8) + 4 * narrow * (rows + is_needed.sum())
        byte_count += 5 * 4 * is_needed.sum() * in_width  # ReLU and dropout, forward and back
    operations += 4 * is_needed.sum() * first[0] * first[1]
    return operations / rates[0] + byte_count / rates[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["step", "fit"])
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(cases.CASES))
    parser.add_argument("--dgl", help="the Python of an environment that has DGL")
    parser.add_argument("--tutorial", action="store_true", help="also time tutorial-style PyG")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--epochs", type=int, help="of a fit: by default 200, or 30 if large")
    parser.add_argument("--data", type=Path, default=cases.DATA)
    options = parser.parse_args()
    interpreters = dict.fromkeys(
        ["gcnkit", "tuned PyG"] + ["tutorial PyG"] * options.tutorial, sys.executable
    )
    if options.dgl:
        interpreters["DGL"] = options.dgl
    on_cpu = options.device == "cpu"
    if on_cpu:
        rates = measure_machine_rates()
        print(f"This machine: {rates[0] / 1e9:.0f} GFLOP/s, {rates[1] / 1e9:.0f} GB/s")
    else:
        print(f"This machine: {torch.cuda.get_device_name()}, torch {torch.__version__}")
    names = [name for name, case in cases.CASES.items() if not (on_cpu and case.bfloat16)]
    for name in options.names or names:
        case = cases.CASES[name]
        with tempfile.TemporaryDirectory() as temporary:
            directory = Path(temporary)
            cases.write_case(case, directory, options.data)
            times, responses = compare_contenders(
                options.job,
                name,
                directory,
                interpreters,
                options.rounds,
                options.epochs,
                options.device,
            )
            gcnkit_seconds, peer_seconds = (
                times["gcnkit"],
                min(t for c, t in times.items() if c != "gcnkit"),
            )
            speedup = peer_seconds / gcnkit_seconds
            line = f"{name}, {'-'.join(map(str, case.widths))}: {speedup:.1f}x the fastest peer"
            if on_cpu and options.job == "step" and not case.is_small:
                lower_bound = estimate_lower_bound(case, directory, rates)
                line += f", {gcnkit_seconds / lower_bound:.2f}x the lower bound"
        print(line)
        for contender, response in responses.items():
            accuracy = f"  accuracy {response['accuracy']:.3f}" if options.job == "fit" else ""
            seconds, memory = times[contender], f"{response['memory']:7.0f} MB"
            memory += "" if on_cpu else f"{response['gpu_memory']:7.0f} MB on the GPU"
            print(f"  {contender:13}{seconds * 1e3:10.2f} ms{memory}{accuracy}", flush=True)


if __name__ == "__main__":
    main()
