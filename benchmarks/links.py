"""Benchmark link prediction: accuracy, epoch time against PyTorch Geometric, and top-k retrieval.

python benchmarks/links.py accuracy [NAME ...] [--recipe paper] [--val-size S --test-size S]
                                    [--batch-size B] [--part val]
python benchmarks/links.py epoch [NAME ...]
python benchmarks/links.py top [NAME ...] [--device cuda]
python benchmarks/links.py candidates [NAME ...] [--large] [--sources 200]

A NAME may also be the path of a directory from generated.py.
"""

import argparse
import resource
import time
from pathlib import Path
from statistics import median

import cases
import numpy as np
import torch
from pyg_compat import import_pyg
lazy from contenders import build_normalized_csr

import gcnkit
from gcnkit.backends import get_backend
from gcnkit.sampling import retrieval
from gcnkit.tasks.links.predictor import build_retriever
from gcnkit.tasks.links.task import LinkTask
from gcnkit.training.context import RunContext


def measure_accuracy(graph, options):
    """Print the mean scores over seeds, each of which draws its own split."""
    runs, seconds = [], []
    for seed in range(options.seeds):
        start = time.perf_counter()
        model = create_model(options, seed=seed).fit(graph)
        seconds.append(time.perf_counter() - start)
        baselines = model.compare_baselines()["baselines"] if options.part == "test" else {}
        runs.append({"model": model.metrics_[options.part], **baselines})
    for name, scores in runs[0].items():
        values = {key: [100 * run[name][key] for run in runs] for key in scores}
        cells = (f"{key} {np.mean(v):.2f} ± {np.std(v):.2f}" for key, v in values.items())
        print(f"  {name:18}", "  ".join(cells))
    print(f"  a fit takes {median(seconds):.1f} s on {torch.get_num_threads()} threads")


def build_pyg_epoch(graph, pairs):
    """Return one epoch of the same auto-encoder, with Â and X as cached CSR and fused Adam."""
    pyg, links, x = import_pyg(), torch.from_numpy(pairs).long(), graph.features
    edges = torch.cat([links, links.flip(0)], 1)
    adjacency = build_normalized_csr(edges, graph.num_nodes)
    x = torch.sparse_csr_tensor(*map(torch.from_numpy, (x.indptr, x.indices, x.data)), x.shape)
    first, second = (
        pyg.nn.GCNConv(*widths, bias=False, normalize=False)
        for widths in ((x.shape[1], 32), (32, 16))
    )
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], 0.01, fused=True)
    labels = (torch.arange(2 * links.shape[1]) < links.shape[1]).float()

    def run_epoch():
        optimizer.zero_grad()
        z = second(first(x, adjacency).relu(), adjacency)
        negatives = pyg.utils.negative_sampling(edges, graph.num_nodes, links.shape[1])
        sources, targets = torch.cat([links, negatives], 1)
        logits = (z.index_select(0, sources) * z.index_select(0, targets)).sum(1)
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        optimizer.step()

    return run_epoch


def measure_epoch(graph, options):
    """Print the median epoch time of the paper recipe. The two libraries alternate."""
    gcnkit_times, pyg_times, run_pyg_epoch = [], [], None
    for _ in range(5):
        timestamps = []
        model = gcnkit.LinkPredictor(recipe="paper", device="cpu")
        model.fit(graph, progress=lambda _, times=timestamps: times.append(time.perf_counter()))
        gcnkit_times.extend(np.diff(timestamps))
        pairs = model.fit_.plan.holdout.split.train.links.pairs
        run_pyg_epoch = run_pyg_epoch or build_pyg_epoch(graph, pairs)
        for _ in range(50):
            start = time.perf_counter()
            run_pyg_epoch()
            pyg_times.append(time.perf_counter() - start)
    gcnkit_ms, pyg_ms = 1e3 * median(gcnkit_times), 1e3 * median(pyg_times)
    print(f"  gcnkit {gcnkit_ms:.2f} ms, tuned PyG {pyg_ms:.2f} ms: {pyg_ms / gcnkit_ms:.1f}x")


def measure_top_k(graph, options):
    """Print the times of a fit and of every node's top 10, and the process's peak memory."""
    start = time.perf_counter()
    model = create_model(options).fit(graph)
    fit_seconds = time.perf_counter() - start
    links = model.predict(graph)
    seconds = time.perf_counter() - start - fit_seconds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(" ", model.notes_[-1], f"Candidate scale: {model.model_.state.candidate_scale}.")
    print(f"  fit {fit_seconds:.1f} s; {len(links):,} links in {seconds:.1f} s; {peak:.2f} GB")
    scores = {"model": model.metrics_["test"], **model.compare_baselines()["baselines"]}
    for name, each in scores.items():
        print(f"  {name:18}", "  ".join(f"{key} {100 * value:.2f}" for key, value in each.items()))


def measure_candidates(graph, options):
    """Print the fraction of the exact top 10 that the candidates contain, for random nodes."""
    if options.large:
        retrieval.LARGE_NODE_COUNT = 0
    estimator, context = create_model(options).fit(graph), RunContext(get_backend(options.device))
    model = estimator.model_
    inputs = LinkTask(estimator, context).prepare_inputs(model, graph, needs_sides=True)
    retriever = build_retriever(model.ensembles[0], inputs, context)
    sources = np.random.default_rng(0).choice(graph.num_nodes, options.sources, replace=False)
    candidate_count = retriever.count_candidates(10) * model.state.candidate_scale
    approximate, exact = (
        set(zip(*retriever.retrieve_top_k(sources, 10, count).pairs, strict=True))
        for count in (candidate_count, graph.num_nodes)
    )
    overlap = len(approximate & exact) / len(exact)
    print(f"  {overlap:.1%} of the exact top 10, with {candidate_count} candidates per generator")


def create_model(options, **params):
    names = "recipe", "val_size", "test_size", "batch_size", "device"
    return gcnkit.LinkPredictor(**{name: getattr(options, name) for name in names}, **params)


def read_dataset(directory):
    if (directory / "edges.parquet").exists():
        return gcnkit.read_graph(directory / "edges.parquet", directory / "nodes.parquet")
    features = directory / "features.npz"
    return gcnkit.read_graph(
        directory / "edges.csv", directory / "nodes.csv", features if features.exists() else None
    )


JOBS = {
    "accuracy": (measure_accuracy, ["cora", "citeseer", "lastfm"]),
    "epoch": (measure_epoch, ["cora", "citeseer"]),
    "top": (measure_top_k, ["arxiv_ai"]),
    "candidates": (measure_candidates, ["cora", "lastfm", "arxiv_ai"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a directory of DATA/tables")
    parser.add_argument("--recipe", default="auto")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--val-size", type=float, default=0.05)
    parser.add_argument("--test-size", type=float, default=0.1)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--part", choices=["val", "test"], default="test")
    parser.add_argument("--large", action="store_true", help="retrieve as on a large graph")
    parser.add_argument("--sources", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data", type=Path, default=cases.DATA)
    options = parser.parse_args()
    run_job, default_names = JOBS[options.job]
    for name in options.names or default_names:
        print(name, flush=True)
        directory = Path(name) if Path(name).is_dir() else options.data / "tables" / name
        run_job(read_dataset(directory), options)


if __name__ == "__main__":
    main()
