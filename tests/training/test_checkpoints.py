import numpy as np
import polars as pl
import pytest

import gcnkit
from gcnkit.training import checkpoints, optimizer


class SimulatedCrash(Exception):
    pass


@pytest.fixture(autouse=True)
def write_at_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_WRITE_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "MIN_INTERVAL_RATIO", 0)


@pytest.fixture
def update_counter(monkeypatch):
    """Counts the updates, and crashes in the one that ``crash_at`` names."""
    record, update_weights = {"count": 0, "crash_at": None}, optimizer.Adam.update_weights

    def count_update(*arguments):
        record["count"] += 1
        update_weights(*arguments)
        if record["count"] == record["crash_at"]:
            raise SimulatedCrash

    monkeypatch.setattr(optimizer.Adam, "update_weights", count_update)
    return record


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("NodeClassifier", {"effort": "quick"}),
        ("NodeClassifier", {"recipe": "labels", "batch_size": 9, "fanout": 2}),
        ("NodeClassifier", {"recipe": "paper", "patience": 2}),
        ("LinkPredictor", {}),
        ("NodeEmbedder", {}),
        ("NodeEmbedder", {"method": "deepwalk"}),
    ],
)
def test_resumed_fit_writes_identical_model(name, options, update_counter, tmp_path):
    club = gcnkit.datasets.karate()
    club = club.replace(nodes=club.nodes.drop("split"))

    def fit_and_hash(path, **extra_options):
        getattr(gcnkit, name)(epochs=6, **options, **extra_options).fit(club).save(path)
        return checkpoints.compute_checksum(np.fromfile(path, np.uint8))

    uninterrupted, total = fit_and_hash(tmp_path / "uninterrupted"), update_counter["count"]
    update_counter.update(count=0, crash_at=total * 2 // 3)
    with pytest.raises(SimulatedCrash):
        fit_and_hash(tmp_path / "never", checkpoints=tmp_path / "checkpoints")
    update_counter.update(count=0, crash_at=None)
    assert fit_and_hash(tmp_path / "resumed", checkpoints=tmp_path / "checkpoints") == uninterrupted
    assert update_counter["count"] <= total // 3 + 4


def test_fit_rejects_checkpoints_of_other_inputs(tmp_path):
    club = gcnkit.datasets.karate()
    model = gcnkit.NodeClassifier(recipe="paper", epochs=2, checkpoints=tmp_path).fit(club)
    for other in (
        club.replace(adjacency=club.adjacency * np.float32(2)),
        club.replace(nodes=club.nodes.reverse()),
    ):
        with pytest.raises(gcnkit.InputError, match="differs in its data"):
            model.fit(other)
    with pytest.raises(gcnkit.InputError, match="differs in `lr`"):
        model.set_params(lr=0.5).fit(club)


def test_checksum_hashes_categories_by_name():
    first, second = (pl.Series(names, dtype=pl.Enum(names)) for names in (["a", "b"], ["c", "d"]))
    assert checkpoints.compute_checksum(first) != checkpoints.compute_checksum(second)
    assert checkpoints.compute_checksum(first) == checkpoints.compute_checksum(
        first.cast(pl.Enum(["b", "a"]))
    )
