"""GCNConv in fresh and forked processes, and with an unusable kernel cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gcnkit

PRELUDE = """
import sys, torch
from gcnkit.nn import GCNConv, normalize_adjacency

torch.manual_seed(0)
conv, x, index = GCNConv(8, 32), torch.randn(500, 8), torch.randint(500, (2, 8000))

def run_step(_=None):
    conv.zero_grad()
    out = conv(x, index.clone())
    out.square().sum().backward()
    return out.detach()
"""

FRESH_SCRIPT = """
from numba.core import event

state = torch.get_rng_state()
with event.install_recorder("numba:compile") as compilations:
    outputs = []
    for count in (int(sys.argv[1]), 1, 2, 3):
        torch.set_num_threads(count)
        outputs.append(run_step())
        assert torch.get_num_threads() == count, (count, torch.get_num_threads())
for out in outputs:
    torch.testing.assert_close(out, outputs[1])
assert torch.equal(state, torch.get_rng_state())
heavy_modules = {"polars", "pandas", "narwhals", "sklearn", "torch._dynamo", "torch_geometric"}
assert not heavy_modules & set(sys.modules), heavy_modules & set(sys.modules)
print(len(compilations.buffer))
"""

FORK_SCRIPT = """
import multiprocessing, numba, numpy as np
from concurrent.futures import ThreadPoolExecutor
from torch.utils.data import DataLoader

torch.set_num_threads(2)
expected = run_step()
# Its threads stay alive: a fork while one is ending can leave PyTorch's BLAS locked in the child.
callers = ThreadPoolExecutor(2)
for out in callers.map(lambda _: conv(x, index), range(40)):
    torch.testing.assert_close(out, expected)

options = dict(collate_fn=run_step, num_workers=1, multiprocessing_context="fork", timeout=30)
outputs = list(DataLoader(range(2), **options))
torch.testing.assert_close(outputs, [expected] * 2)

adjacency = normalize_adjacency(index)
product = (adjacency @ expected).numpy()

def multiply_in_child(adjacency):
    # PyTorch's own threads do not survive a fork, so this calls nothing that would use them.
    return torch.get_num_threads(), (adjacency @ expected).numpy()

with multiprocessing.get_context("fork").Pool(1) as pool:
    threads, out = pool.apply_async(multiply_in_child, [adjacency]).get(30)
assert threads == 2 and np.array_equal(out, product)
# Sending the adjacency moved tensors to shared memory. Fill whatever that freed.
filler = [np.full(8500, 2**30, np.int32) for _ in range(50)]
assert np.array_equal((adjacency @ expected).numpy(), product)
print(numba.threading_layer())
"""


def run_script(script, *arguments, **environment):
    process = subprocess.run(
        [sys.executable, "-c", PRELUDE + script, *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="fork is not safe here")
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_conv_runs_in_threads_and_forked_children(layer):
    assert run_script(FORK_SCRIPT, NUMBA_THREADING_LAYER=layer) in {
        "omp" if layer == "default" else layer,
        "workqueue",
    }


def test_second_process_compiles_nothing():
    thread_count = os.cpu_count() + 3
    if run_script(FRESH_SCRIPT, thread_count) != "0":  # Nothing had filled the cache yet.
        assert run_script(FRESH_SCRIPT, thread_count) == "0"


def test_conv_runs_without_writable_cache(tmp_path):
    package = tmp_path / "gcnkit"
    shutil.copytree(Path(gcnkit.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    # Permissions do not stop root, but nobody can create a directory where a file is.
    blocked = package / "kernels" / "__pycache__"
    blocked.touch()
    directories = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "below")
    )
    assert int(run_script(FRESH_SCRIPT, 1, PYTHONPATH=str(tmp_path), **directories)) > 0
    assert not list(tmp_path.rglob("*.nb?"))


def test_truncated_cache_files_are_recompiled(tmp_path):
    script = """
import numpy as np
from gcnkit.kernels.randomness import fill_uniform
fill_uniform(np.arange(3), 0, values := np.empty(3))
print(values, len(fill_uniform.stats.cache_hits))
"""

    def run_kernel():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    compiled = run_kernel()
    for pattern in ("*.nbc", "*.nbi"):
        for path in tmp_path.rglob(pattern):
            path.write_bytes(b"")
        assert run_kernel() == compiled
    assert run_kernel() == compiled.replace("] 0", "] 1")
