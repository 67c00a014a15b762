"""Time every feature on extreme inputs, cold and warm, beside its nearest peer.

    python benchmarks/survey.py [--features NAME ...] [--inputs NAME ...] [--modes MODE ...] [--all]

It prints a Markdown table. docs/survey.md gives the method.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import survey_processes
from survey_features import ALL_INPUTS, FEATURES
from survey_peers import PEERS
from survey_processes import Cost, Limits, MeasurementError, Worker, measure_process

# Each mode's column title, its contender, and whether it runs in a new process.
MODES = {
    "command": ("Command", "gcnkit", True),
    "cold": ("Python, cold", "gcnkit", True),
    "peer-cold": ("Peer, cold", "peer", True),
    "warm": ("Python, warm", "gcnkit", False),
    "peer-warm": ("Peer, warm", "peer", False),
}
SIZES = (0.02, 1.0)
PREREQUISITES = {feature.prerequisite for feature in FEATURES.values()}


class Survey:
    """Generates inputs and prerequisite models on demand, and caches them in ``root``."""

    def __init__(self, root, limits):
        self.root, self.limits = root, limits
        self.workers = {name: Worker(name, limits) for name in survey_processes.MODULES}

    def prepare_input(self, input_name, size):
        directory = self.root / f"{input_name}-{size:g}"
        if not directory.exists():
            directory.mkdir(parents=True)
            measure_process(
                [Path(__file__).with_name("survey_inputs.py"), input_name, size, directory],
                self.limits,
            )
        return directory

    def measure_feature(self, name, directory, mode):
        _, contender, is_cold = MODES[mode]
        feature, worker = FEATURES[name], self.workers[contender]
        if (
            feature.prerequisite
            and not self._get_marker_path(directory, feature.prerequisite, contender).exists()
        ):
            self.measure_feature(
                feature.prerequisite, directory, "warm" if contender == "gcnkit" else "peer-warm"
            )
        if mode == "command":
            output_flags = (
                [] if name == "inspect" else ["--out", directory / f"out-{name}", "--overwrite"]
            )
            return measure_process(
                ["-m", "gcnkit", *feature.build_command(directory), *output_flags], self.limits
            )
        if is_cold:
            return measure_process(
                [survey_processes.__file__, contender, name, directory], self.limits
            )
        cost = worker.measure_call(name, directory, name in PREREQUISITES)
        self._get_marker_path(directory, name, contender).touch()
        return cost

    @staticmethod
    def _get_marker_path(directory, name, contender):
        return directory / f"{name}.{contender}.done"


def list_modes(name, input_name, size, options):
    """Return the modes to measure in one row. By default only some use a new process."""
    feature = FEATURES[name]
    is_small = size == min(options.sizes)
    is_first = is_small and input_name == feature.inputs[0]
    if input_name not in feature.inputs or not (
        options.all or is_first or input_name in feature.large_inputs
    ):
        return []
    modes = []
    for mode in options.modes:
        _, contender, is_cold = MODES[mode]
        exists = feature.build_command if mode == "command" else feature.build_call
        if contender == "peer":
            exists = name in PEERS
        is_selected = is_first or (
            not is_small and mode == "command" and input_name in feature.command_inputs
        )
        if exists and (options.all or not is_cold or is_selected):
            modes.append(mode)
    return modes if options.all or is_small or input_name in feature.large_inputs else []


def format_cell(cost, clock):
    if not isinstance(cost, Cost):
        return cost
    seconds = getattr(cost, clock)
    return f"{seconds:.{2 if seconds >= 0.1 else 4}f} ({cost.megabytes:,.0f})"


def format_speedup(costs, mode, peer_mode, clock):
    if not all(isinstance(costs.get(mode), Cost) for mode in (mode, peer_mode)):
        return ""
    return f"{getattr(costs[peer_mode], clock) / getattr(costs[mode], clock):.1f}x"


def run_survey(survey, options):
    titles = [MODES[mode][0] for mode in options.modes]
    print(f"| Feature | Input | Size | {' | '.join(titles)} | Lead, cold | Lead, warm |")
    print("|---|---|" + "--:|" * (len(titles) + 3))
    for name in options.features:
        for input_name in options.inputs:
            for size in sorted(options.sizes):
                costs = {}
                for mode in list_modes(name, input_name, size, options):
                    try:
                        costs[mode] = survey.measure_feature(
                            name, survey.prepare_input(input_name, size), mode
                        )
                    except MeasurementError as error:
                        costs[mode] = str(error)
                if costs:
                    cells = [
                        format_cell(costs.get(mode, ""), options.clock) for mode in options.modes
                    ]
                    cells += [
                        format_speedup(costs, mode, f"peer-{mode}", options.clock)
                        for mode in ("cold", "warm")
                    ]
                    print(
                        f"| {name} | {input_name} | {size:.0%} | {' | '.join(cells)} |", flush=True
                    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--inputs", nargs="+", choices=ALL_INPUTS, default=ALL_INPUTS)
    parser.add_argument("--modes", "--ways", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--sizes", nargs="+", type=float, default=SIZES, help="1 is full size")
    parser.add_argument("--all", action="store_true", help="fill every cell of the selection")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one cell")
    parser.add_argument("--gigabytes", type=float, default=6, help="memory for one process")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    parser.add_argument("--keep", type=Path, help="keep inputs and models here, and reuse them")
    options, start = parser.parse_args(), time.perf_counter()
    with tempfile.TemporaryDirectory() as temporary:
        limits = Limits(options.timeout, options.gigabytes)
        survey = Survey(options.keep or Path(temporary), limits)
        with suppress(KeyboardInterrupt):
            run_survey(survey, options)
        for worker in survey.workers.values():
            worker.close()
    print(f"\nThe survey took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
