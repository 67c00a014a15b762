"""The product as a user meets it: the manual, the help and the wheel."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp


@pytest.fixture(autouse=True)
def user_files(tmp_path, monkeypatch):
    """Work in a new directory, with the files that the manual takes its reader to have."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    ids, group = np.array(["ann", "bob", *(f"n{i}" for i in range(2, 60))]), np.arange(60) % 3
    topics = np.array(["art", "law", "sport"])[group]
    linked = np.triu(generator.random((60, 60)) < np.where(group[:, None] == group, 0.3, 0.02), 1)
    sources, targets = ids[np.stack(linked.nonzero())]
    chains = [("C" * n + end, n / 2 - len(end)) for n in range(1, 7) for end in ("", "O")]
    tables = {
        "edges": {"source": sources, "target": targets},
        "nodes": {"id": ids, "size": group + generator.normal(size=60), "topic": topics},
        "pairs": {"source": ids[:3], "target": ids[3:6]},
        "documents": {"body": [f"news of {topic}" for topic in topics], "topic": topics},
        "molecules": [{"smiles": smiles, "solubility": -size} for smiles, size in chains],
    }
    for name, table in tables.items():
        pl.DataFrame(table).write_csv(Path(f"{name}.csv"))
    sp.save_npz("features.npz", sp.csr_array(np.eye(3)[group]))
