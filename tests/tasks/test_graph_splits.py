from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from gcnkit import InputError, read_graphs
from gcnkit.tasks.graphs.options import GraphOptions
from gcnkit.tasks.graphs.task import read_graph_labels

CORES = [f"C1{'C' * n}{atom}1" for n in range(1, 11) for atom in "CNOS"]
SMILES = [
    *("C" * n + "c1ccccc1" for n in range(30)),
    *("C" * n + core for core in CORES for n in range(1 + len(core) % 2)),
    *("O=C1CCCCC1", "CC1CCCCC1=O", "Cn1cccc1", "c1cc[nH]c1", "CC(=O)c1ccccc1"),
    *("c1ccccc1C", "C1CO1", "O1CC1"),  # duplicates with other spellings
]
MOLECULES = read_graphs({"smiles": SMILES, "label": np.arange(len(SMILES)) % 2})

SCAFFOLDS, STRUCTURES = (
    list(map(name, SMILES)) for name in (MurckoScaffoldSmiles, Chem.CanonSmiles)
)


def split_graphs(collection, label="label", split=None, **options):
    label_set = read_graph_labels(collection, label, split, GraphOptions(**options), "auto")
    return label_set, label_set.folds, label_set.split_method


def is_disjoint(fold, names):
    return not any({names[i] for i in a} & {names[i] for i in b} for a, b in combinations(fold, 2))


@given(seed=st.integers(0, 99), folds=st.sampled_from([None, 2, 5]))
def test_scaffold_split_keeps_scaffolds_together(seed, folds):
    _, splits, rule = split_graphs(MOLECULES, seed=seed, folds=folds)
    assert rule == "scaffold"
    for fold in splits:
        assert is_disjoint(fold, SCAFFOLDS)
        assert sorted(np.concatenate(fold)) == list(range(len(SMILES)))
        assert len(fold.val)
    if folds is None:
        assert set(range(30)) <= set(splits[0].train)
        assert [len(part) / len(SMILES) for part in splits[0]] == pytest.approx(
            [0.8, 0.1, 0.1], abs=0.02
        )


@given(seed=st.integers(0, 99), folds=st.sampled_from([None, 4]))
def test_random_split_keeps_duplicate_molecules_together(seed, folds):
    _, splits, _ = split_graphs(MOLECULES, seed=seed, folds=folds, split="random")
    assert all(is_disjoint(fold, STRUCTURES) for fold in splits)
    assert not is_disjoint(splits[0], SCAFFOLDS)


@given(counts=st.lists(st.integers(5, 40), min_size=2, max_size=4), folds=st.integers(2, 10))
def test_folds_test_each_graph_once_and_are_stratified(counts, folds):
    y = np.repeat(np.arange(len(counts)), counts)
    graphs = read_graphs([nx.Graph(label=label) for label in y.tolist()])
    _, splits, _ = split_graphs(graphs, folds=folds)
    assert sorted(np.concatenate([fold.test for fold in splits])) == list(range(len(y)))
    table = np.array([np.bincount(y[fold.test], minlength=len(counts)) for fold in splits])
    assert np.ptp(table.sum(1)) <= 1
    assert np.ptp(table, axis=0).max() <= 2


def test_single_scaffold_falls_back_to_random_split():
    chains = read_graphs({"smiles": ["C" * n for n in range(1, 41)], "label": [0, 1] * 20})
    label_set, _, rule = split_graphs(chains)
    assert (rule, len(label_set.test)) == ("random", 4)
    with pytest.raises(InputError, match='split="random"'):
        split_graphs(chains, split="scaffold")
    with pytest.raises(InputError, match="only 40 distinct"):
        split_graphs(chains, folds=50)


def test_split_column_is_followed():
    table = {
        "smiles": ["CC", "CO", "CN", "OC", "CS"],
        "label": ["a", "b", "a", "new", "b"],
        "part": ["Train", "train", "valid", "test", None],
    }
    label_set, (fold,), _ = split_graphs(read_graphs(table), split="part")
    assert [part.tolist() for part in fold] == [[0, 1], [2], [3]]
    assert label_set.codec.classes == ("a", "b")
    assert "marks as test 1 " in label_set.notes[-1]


def test_label_that_varies_within_a_graph_is_located():
    edges = {"graph": [0, 0, 1, 1], "src": [0, 1, 0, 1], "dst": [1, 2, 1, 2], "y": list("aaba")}
    with pytest.raises(InputError, match="row 3: the column 'y' differs"):
        split_graphs(read_graphs(edges), "Y")


def test_smiles_column_is_rejected_as_label():
    with pytest.raises(InputError, match="the column of SMILES"):
        split_graphs(read_graphs(["CC", "CO"]), "smiles")
