"""Rebuild the accuracy table of `gcnkit nodes`, through the command line, with its times.

    python benchmarks/accuracy.py [NAME ...] [--seeds 5] [--efforts normal quick] [--batch-size N]

Scores are on each directory's test split, as the mean over the seeds. Times are those of the whole
process, baselines included.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from cases import DATA

PUBLISHED = {
    "cora": "81.5 GCN, 85.5 GCNII",
    "citeseer": "70.3 GCN, 75.4 GRAND",
    "photo": "96.10 tuned GCN",
    "coauthor_cs": "96.17 tuned GCN",
    "minesweeper": "97.86 tuned GCN",
    "tolokers": "83.64 GCN",
    "facebook": "",
    "lastfm": "",
    "airports_usa": "",
    "arxiv_ai": "",
    "wiki_traffic": "",
    "blogcatalog": "",
}


def run_command(directory, *options):
    """Return the contents of metrics.json, with the seconds that the command took."""
    command = [sys.executable, "-m", "gcnkit", "nodes", directory / "edges.csv"]
    command += [
        "--nodes",
        directory / "nodes.csv",
        "--label",
        "label",
        "--split",
        "split",
        *options,
    ]
    if (directory / "features.npz").exists():
        command += ["--features", directory / "features.npz"]
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        subprocess.run([*command, "--out", out], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        return json.loads((Path(out) / "metrics.json").read_text()) | {"seconds": seconds}


def measure_row(directory, efforts, seeds, extra_flags):
    plain = run_command(directory, "--recipe", "plain", "--no-baselines")
    (metric,) = plain["test_interval"]

    def format_mean(scores):
        value = mean(each[metric] for each in scores)
        return f"{value:.3f}" if metric == "rmse" else f"{100 * value:.2f}"

    cells = []
    for effort in efforts:
        runs = [
            run_command(directory, "--effort", effort, f"--seed={seed}", *extra_flags)
            for seed in range(seeds)
        ]
        cells += [
            format_mean(each["test"] for each in runs),
            f"{max(r['seconds'] for r in runs):.0f}",
        ]
        if effort == efforts[0]:
            errors = [each["test"].get("calibration_error") for each in runs]
            calibration = "" if None in errors else f"{mean(errors):.3f}"
            baselines = [
                format_mean(r["baselines"][name] for r in runs) for name in runs[0]["baselines"]
            ]
    return [metric, *cells, calibration, format_mean([plain["test"]]), *baselines]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(PUBLISHED))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--efforts", nargs="+", default=["normal", "quick"])
    parser.add_argument("--batch-size", help="train in mini-batches")
    parser.add_argument("--data", type=Path, default=DATA)
    options = parser.parse_args()
    extra_flags = ["--batch-size", options.batch_size] if options.batch_size else []
    headers = ["Data", "Score", *(h for e in options.efforts for h in (e, "Longest s")), "ECE"]
    headers += ["Plain GCN", "Constant", "Features only", "Label propagation", "Published"]
    print("|", " | ".join(headers), "|\n" + "|---" * len(headers) + "|")
    for name in options.names:
        cells = measure_row(
            options.data / "tables" / name, options.efforts, options.seeds, extra_flags
        )
        print("|", " | ".join([name, *cells, PUBLISHED.get(name, "")]), "|", flush=True)


if __name__ == "__main__":
    main()
