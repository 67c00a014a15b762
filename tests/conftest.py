import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from pyg_compat import import_pyg

if not torch.cuda.is_available():  # Triton reads this when it is imported.
    os.environ.setdefault("TRITON_INTERPRET", "1")

if find_spec("hypothesis"):  # The tests in gpu/ run without it.
    from hypothesis import settings

    settings.register_profile(
        "quick", max_examples=30, deadline=None, derandomize=True, database=None
    )
    settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device, and is skipped without one")


def pytest_pycollect_makemodule(module_path):
    if "tests" in module_path.parts and "torch_geometric" in module_path.read_text("utf-8"):
        import_pyg()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no CUDA device")


@pytest.fixture(autouse=True)
def restore_thread_count():
    """Numba's pool raises the count as it starts, which makes later tests crawl on a busy core."""
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data sets, which is not part of the repository."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return directory
