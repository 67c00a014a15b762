from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from gcnkit.backends import get_backend, override_backend
from gcnkit.graph import Table
from gcnkit.preprocessing.examples import Examples
from gcnkit.preprocessing.text import Tokens
from gcnkit.storage.term_hashing import hash_words
from gcnkit.tasks.text.network import TextNetworkLearner
from gcnkit.tasks.text.word_graph import GRAPH, PAPER, Corpus, WordGraph
from gcnkit.training.context import RunContext
from gcnkit.training.learner import TrainingSplit
from gcnkit.training.objectives import ClassificationObjective

CPU = torch.device("cpu")


def test_paper_graph_matches_closed_form():
    graph = WordGraph.from_tokens(Tokens.from_texts(pl.Series(["a b b", "c", ""])), PAPER, 20, CPU)
    a, b, c = 3 + np.searchsorted(graph.words.vocabulary.hashes, hash_words(pl.Series(list("abc"))))
    edges = np.zeros((6, 6))
    edges[0, a], edges[0, b], edges[1, c] = np.log(3), 2 * np.log(3), np.log(3)
    edges[a, b] = np.log(0.5 / (0.5 * 0.5))
    with_loops = edges + edges.T + np.eye(6)
    expected = with_loops / np.sqrt(np.outer(with_loops.sum(1), with_loops.sum(1)))
    np.testing.assert_allclose(graph.operator.adjacency.to_dense(), expected, rtol=1e-6)
    assert graph.edge_count == 4


@pytest.mark.parametrize("select_operators", [nullcontext, override_backend])
@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("recipe", [PAPER, GRAPH], ids=lambda recipe: recipe.name)
def test_predictor_matches_dense_formula_without_document_features(
    recipe, layers, select_operators
):
    generator, recipe = np.random.default_rng(0), replace(recipe, layers=layers, hidden=5)
    texts = pl.Series([" ".join(generator.choice(list("abcdefghijkl"), n)) for n in range(15)])
    tokens, examples = Tokens.from_texts(texts), Examples(np.arange(4), np.arange(4) % 3)
    split = TrainingSplit(examples, examples, ClassificationObjective(3))
    with select_operators():
        context, learner = RunContext(get_backend(CPU)), TextNetworkLearner(recipe)
        graph = WordGraph.from_tokens(tokens, recipe, 3, CPU)
        corpus = Corpus(Table(texts), tokens, graph.words, graph)
        module = learner.build_module(corpus, split, context)
        predictor = learner.build_result(module, corpus, split, context).predictor
        actual = predictor.predict_rows(corpus, None, context)

    matrix = graph.operator.adjacency.to_dense().double().numpy()
    first, *later = (weight.double().numpy() for weight in module.network.weights.values())
    all_nodes, documents = matrix @ first, matrix[:15, 15:] @ first[15:]
    for weight in later:
        mixed = np.vstack([documents, all_nodes[15:]])
        documents = matrix[:15] @ np.maximum(mixed, 0) @ weight
        all_nodes = matrix @ np.maximum(all_nodes, 0) @ weight
    np.testing.assert_allclose(actual[1:], documents[1:], atol=1e-5 * np.abs(documents).max())
    np.testing.assert_allclose(actual[0].softmax(0), [0.5, 0.25, 0.25], rtol=1e-6)
