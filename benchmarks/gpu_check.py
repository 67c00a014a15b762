"""Run the GPU tests and benchmarks. `make gpu-check` calls this.

    python benchmarks/gpu_check.py [tests] [steps] [layer] [tasks] [large] [--data DIRECTORY]

tests   The tests marked `gpu`, in parallel processes. They also fill the kernel caches.
steps   A training step and its peak GPU memory, beside tuned PyTorch Geometric.
layer   `GCNConv` alone, beside PyTorch Geometric's.
tasks   Each command, files to predictions, on the GPU and on two CPU cores.
large   `gcnkit nodes` on 2.4M nodes and 62M edges. It runs only on request.

Cases that need the public data sets are skipped without them. The exit status is 1 if a test, a
benchmark or a command fails.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cases
import contenders
import generated
import layer
import torch

ROOT = Path(__file__).resolve().parents[1]
SECTIONS = ["tests", "steps", "layer", "tasks", "large"]
# The required speedup of a step over tuned PyTorch Geometric, on an H100.
STEP_TARGETS = {
    "cora": 12,
    "citeseer": 10,
    "large": 7,
    "few-labels": 20,
    "wide": 2.5,
    "wide-bfloat16": 4,
    "dense": 14,
    "arxiv_ai": 8,
}
COMMAND_TIMEOUT = 120


def list_commands(data_directory):
    """Return the arguments of each timed command, or none without the data sets."""
    if not data_directory.is_dir():
        return {}
    arxiv, cora = (data_directory / "tables" / name for name in ("arxiv_ai", "cora"))
    labels = ["--label", "label", "--split", "split"]
    nodes = ["nodes", arxiv / "edges.csv", "--nodes", arxiv / "nodes.csv", *labels]
    cora_files = [cora / "edges.csv", "--nodes", cora / "nodes.csv"]
    cora_files += ["--features", cora / "features.npz"]
    return {
        "nodes cora": ["nodes", *cora_files, *labels],
        "nodes arxiv_ai": nodes,
        "mini-batches": [*nodes, "--recipe", "plain", "--batch-size", "1024"],
        "links cora": ["links", *cora_files],
        "embed arxiv_ai": ["embed", arxiv / "edges.csv", "--method", "deepwalk"],
        "graphs NCI1": ["graphs", data_directory / "tu" / "NCI1.zip"],
        "text r8": ["text", data_directory / "tables/r8/documents.csv", "--text", "text", *labels],
    }


def run_command(arguments, device, cores=None):
    """Return the seconds and the primary test metric of one `gcnkit` process, as text."""
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "run")
        command = [sys.executable, "-m", "gcnkit", *arguments, "--device", device, "--out", output]
        environment = dict(os.environ)
        if cores:
            command = ["taskset", "-c", ",".join(map(str, cores)), *command]
            environment |= {"OMP_NUM_THREADS": str(len(cores)), "CUDA_VISIBLE_DEVICES": ""}
        start = time.perf_counter()
        try:
            process = subprocess.run(
                command, capture_output=True, text=True, env=environment, timeout=COMMAND_TIMEOUT
            )
        except subprocess.TimeoutExpired:
            return f"over {COMMAND_TIMEOUT} s"
        seconds = time.perf_counter() - start
        if process.returncode:
            return f"FAILED: {process.stderr[-1500:]}"
        scores = json.loads((output / "metrics.json").read_text()).get("test") or {}
    return f"{seconds:6.1f} s" + "".join(f" {k} {v:.4f}" for k, v in list(scores.items())[:1])


def run_tests():
    worker_count = str(max(min(os.cpu_count() // 2, 10), 1))
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "-q", "--tb=short", "-n", worker_count]
    paths = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if uses_gpu(path)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run([*command, *paths], cwd=ROOT, env=environment).returncode == 0


def uses_gpu(path):
    """Selecting files first avoids importing the dependencies of unrelated tests."""
    return path.parent.name in ("gpu", "nn", "backends") or "mark.gpu" in path.read_text()


def time_steps(contender_class, case, arrays, step_count):
    """Return the milliseconds of a step, and the peak megabytes of GPU memory."""
    contender = contender_class(case, *arrays, "cuda")
    contender.time_steps(3)
    del contender
    torch.cuda.reset_peak_memory_stats()
    idle_bytes = torch.cuda.memory_allocated()
    (seconds,) = contender_class(case, *arrays, "cuda").time_steps(step_count)
    return 1e3 * seconds, (torch.cuda.max_memory_allocated() - idle_bytes) / 2**20


def compare_steps(directories):
    print(f"{'step':14} gcnkit ms  PyG ms  speedup  target  gcnkit MB  PyG MB")
    results = []
    for name, directory in directories.items():
        case, arrays = cases.CASES[name], cases.read_case(directory)
        try:
            gcnkit_ms, gcnkit_mb = time_steps(contenders.Gcnkit, case, arrays, 256)
            pyg_ms, pyg_mb = time_steps(contenders.TunedPyg, case, arrays, 50)
        except Exception:
            results.append(False)
            print(name, "FAILED:", traceback.format_exc(limit=-4))
            continue
        times = f"{gcnkit_ms:9.3f} {pyg_ms:7.2f} {pyg_ms / gcnkit_ms:7.1f}x"
        print(
            f"{name:14} {times} {STEP_TARGETS[name]:6}x {gcnkit_mb:10.0f} {pyg_mb:7.0f}", flush=True
        )
    return all(results)


def write_step_cases(directory, data_directory):
    directories = {}
    for name in STEP_TARGETS:
        if data_directory.is_dir() or not isinstance(cases.CASES[name].graph, str):
            directories[name] = directory / name
            directories[name].mkdir()
            cases.write_case(cases.CASES[name], directories[name], data_directory)
    return directories


def start_cpu_commands(pool, commands):
    """Run the commands on two cores each: at once beside the GPU's if there are enough cores."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2 * len(commands) + 2:
        return {name: lambda a=a: run_command(a, "cpu", cores[:2]) for name, a in commands.items()}
    return {
        name: pool.submit(run_command, arguments, "cpu", cores[2 * i + 2 : 2 * i + 4]).result
        for i, (name, arguments) in enumerate(commands.items())
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--data", type=Path, default=cases.DATA)
    options = parser.parse_args()
    sections = options.sections or SECTIONS[:-1]
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device.")
    warnings.simplefilter("ignore")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    commands, outcomes = list_commands(options.data) if "tasks" in sections else {}, []

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(16) as pool:
        directory = Path(name)
        # Untimed work runs beside the tests: writing inputs, and compiling each command's kernels.
        warmups = [pool.submit(run_command, each, "cuda") for each in commands.values()]
        if "large" in sections:
            warmups.append(pool.submit(generated.write_graph, directory, 2_400_000, 62_000_000))
        if "steps" in sections:
            step_cases = pool.submit(write_step_cases, directory, options.data)
        if "tests" in sections:
            outcomes.append(run_tests())
        for warmup in warmups:
            warmup.result()

        if "steps" in sections:
            outcomes.append(compare_steps(step_cases.result()))
        if "layer" in sections and options.data.is_dir():
            layer.run_benchmark(options.data, "cuda")
        torch.cuda.empty_cache()
        cpu_results = start_cpu_commands(pool, commands)
        gpu_results = {name: run_command(each, "cuda") for name, each in commands.items()}
        for name, gpu_result in gpu_results.items():
            cpu_result = cpu_results[name]()
            print(f"{name:15} GPU {gpu_result:32} two cores {cpu_result}", flush=True)
            outcomes.append("FAILED" not in gpu_result + cpu_result)
        if "large" in sections:
            files = [directory / "edges.parquet", "--nodes", directory / "nodes.parquet"]
            result = run_command(["nodes", *files, "--label", "label"], "cuda")
            print(f"2.4M nodes, 62M edges: {result}")
            outcomes.append("FAILED" not in result)
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
