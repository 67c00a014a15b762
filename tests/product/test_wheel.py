"""The wheel, in a new environment that has the runtime dependencies and nothing else."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "gcnkit"
GRAPH = "edges.csv --nodes nodes.csv"
QUICK_OPTIONS = "--effort quick --epochs 3"
COMMANDS = [
    f"inspect {GRAPH} --label topic",
    f"prepare {GRAPH} --out prepared",
    f"nodes prepared --label topic {QUICK_OPTIONS} --format parquet --out nodes",
    f"predict nodes/model.safetensors {GRAPH}",
    f"explain nodes/model.safetensors {GRAPH} --node ann",
    f"links {GRAPH} {QUICK_OPTIONS} --out links",
    f"embed {GRAPH} {QUICK_OPTIONS} --out embed",
    f"graphs bonds.csv --graphs kinds.csv {QUICK_OPTIONS} --out graphs",
    f"text documents.csv --text body --label topic {QUICK_OPTIONS} --out text",
]
# One process for all of them, since each would import PyTorch again.
RUN_COMMANDS = """
import sys
from gcnkit.cli import main
for line in sys.argv[1:]:
    assert main(line.split()) == 0, line
"""

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


def run_command(*command, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == status, process.stdout + process.stderr
    return process.stdout + process.stderr


def collect_dependencies(distribution, extras, distributions):
    """The installed distributions that pip would bring with this one, by name and extras."""
    for requirement in map(Requirement, distribution.requires or ()):
        key, marker = (requirement.name, *sorted(requirement.extras)), requirement.marker
        applies = not marker or any(marker.evaluate({"extra": each}) for each in ("", *extras))
        if applies and key not in distributions:
            distributions[key] = metadata.distribution(requirement.name)
            assert requirement.specifier.contains(distributions[key].version, prereleases=True)
            collect_dependencies(distributions[key], requirement.extras, distributions)
    return distributions


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The new environment's packages. Dependencies are links, so PyTorch is not copied."""
    directory = tmp_path_factory.mktemp("installed")
    run_command(
        sys.executable, "-m", "build", "--no-isolation", "--outdir", directory / "dist", ROOT
    )
    (wheel,) = directory.glob("dist/*.whl")
    venv.create(directory, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", directory / "bin" / "python"]
    run_command(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)

    site = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    (installed,) = metadata.distributions(path=[str(site)])
    for distribution in collect_dependencies(installed, (), {}).values():
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(distribution.locate_file(name))
    # Numba takes these only if they were compiled from the same source. Compiling from nothing
    # has its test in nn/test_conv_processes.py.
    (cache := site / "gcnkit" / "kernels" / "__pycache__").mkdir()
    for compiled in SOURCE.glob("kernels/__pycache__/*.nb[ic]"):
        shutil.copy(compiled, cache)
    return site


@pytest.fixture
def bin_directory(site):
    return site.parents[2] / "bin"


def test_wheel_has_all_files_and_no_development_dependency(site, bin_directory):
    def list_files(directory):
        distributions = (path for path in directory.rglob("*.*") if "__pycache__" not in path.parts)
        return {path.relative_to(directory).as_posix() for path in distributions}

    assert {"py.typed", "report/templates/base.html"} <= list_files(SOURCE)
    assert list_files(site / "gcnkit") == list_files(SOURCE)
    names = "gcnkit", "pandas", "matplotlib", "psutil", "rdkit", "torch_geometric"
    script = (
        f"import importlib.util as u; print(*(s.origin for s in map(u.find_spec, {names}) if s))"
    )
    assert run_command(bin_directory / "python", "-c", script).strip() == str(
        site / "gcnkit" / "__init__.py"
    )


def test_installed_demo_writes_report(bin_directory):
    assert "of 30 right" in run_command(bin_directory / "gcnkit", "demo", "--out", "demo")
    assert "karate club" in Path("demo/report.html").read_text("utf-8")


def test_installed_commands_succeed(bin_directory):
    bonds = [f"{graph},{i},{i + 1}" for graph in range(30) for i in range(1 + graph % 2 * 3)]
    Path("bonds.csv").write_text("\n".join(["graph,source,target", *bonds]))
    Path("kinds.csv").write_text("\n".join(["graph,label", *(f"{g},{g % 2}" for g in range(30))]))
    run_command(bin_directory / "python", "-c", RUN_COMMANDS, *COMMANDS)
    reports = {path.parent.name for path in Path().glob("*/report.html")}
    assert reports == {"nodes", "links", "embed", "graphs", "text"}


def test_missing_extra_is_named_in_error(bin_directory):
    output = run_command(
        bin_directory / "gcnkit", "graphs", "molecules.csv", "--label", "solubility", status=2
    )
    assert "needs RDKit" in output
    assert "pip install" in output
