import json
import re
import shutil

import numpy as np
import pytest
import scipy.sparse as sp

import gcnkit

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def make_graph():
    """Build a graph whose ``group`` and ``amount`` follow its communities. A third lack both."""

    def make_graph(size=240, group_count=3, ids=None, names=None, degree=6, **columns):
        rng = np.random.default_rng(0)
        groups = np.arange(size) % group_count
        sources = rng.integers(size, size=size * degree // 2)
        offsets = group_count * rng.integers(1, size // group_count, size=len(sources))
        anywhere = rng.integers(size, size=len(sources))
        targets = np.where(rng.random(len(sources)) < 0.85, (sources + offsets) % size, anywhere)
        adjacency = sp.csr_array((np.ones(len(sources)), (sources, targets)), (size, size)) > 0
        is_labelled = rng.random(size) > 1 / 3
        labels = np.where(rng.random(size) < 0.15, rng.integers(group_count, size=size), groups)
        names = names or [f"c{index}" for index in range(group_count)]
        nodes = {
            "group": [names[x] if k else None for x, k in zip(labels, is_labelled, strict=True)],
            "amount": np.where(is_labelled, 100.0 * groups + rng.normal(0, 20, size), np.nan),
            **columns,
        }
        ids = ids or [f"n{row}" for row in range(size)]
        return gcnkit.Graph.from_scipy(adjacency.astype(float), nodes=nodes, ids=ids)

    return make_graph


@pytest.fixture(scope="session")
def graph(make_graph):
    """A graph without features."""
    graph = make_graph()
    return graph.replace(nodes=graph.nodes.select("group"))


@pytest.fixture(scope="session")
def classifier(graph):
    return gcnkit.NodeClassifier(recipe="paper", epochs=60, test_size=0.4).fit(graph, "group")


@pytest.fixture(scope="session")
def get_components():
    """Return the figures and tables of a report, by name."""
    return lambda report: {component.name: component for component in report.components}


@pytest.fixture(scope="session")
def parse_page_data():
    pattern = r'<script id="data" type="application/json">(.*?)</script>'
    return lambda html: json.loads(re.search(pattern, html)[1])


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no chromium on PATH")
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield chromium
        chromium.close()
