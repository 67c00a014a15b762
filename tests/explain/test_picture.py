"""The picture of an explanation."""

from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import gcnkit
from gcnkit.explain.picture import NEGATIVE_COLOR, POSITIVE_COLOR

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def karate():
    graph = gcnkit.datasets.karate()
    return graph, gcnkit.NodeClassifier(recipe="labels", epochs=20).fit(graph, "label", "split")


def test_bars_show_sign_and_size_of_effects(karate):
    graph, model = karate
    explanation = model.explain(graph, graph.ids[8])
    root, effects = (
        ElementTree.fromstring(explanation.picture.svg),
        explanation["effect"].to_numpy(),
    )
    bars = root.findall(f"{SVG}rect")[1:]
    assert [bar.get("fill") for bar in bars] == np.where(
        effects > 0, POSITIVE_COLOR, NEGATIVE_COLOR
    ).tolist()
    lengths = np.array([float(bar.get("width")) for bar in bars])
    np.testing.assert_allclose(lengths, abs(effects) / abs(effects).max() * lengths.max(), atol=1)
    dots = [group.findtext(f"{SVG}title") for group in root.findall(f"{SVG}g")]
    assert dots == [explanation.node, *explanation.filter(kind="neighbour")["name"]]
    joined = graph.to_networkx().subgraph(dots).edges
    assert set(map(frozenset, explanation.edges)) == set(map(frozenset, joined))


@given(prefix=st.text(st.characters(exclude_categories=["Cs"]), max_size=40))
@example(prefix="</script><b>x&\"'")
@example(prefix="\x00\u202e\uffff")
def test_ids_are_escaped(karate, prefix):
    graph, model = karate
    graph = graph.replace(ids=pl.Series("id", [f"{prefix}#{row}" for row in range(34)]))
    explanation = model.explain(graph, graph.ids[8], 2)
    root = ElementTree.fromstring(explanation.picture.svg)
    tags = {element.tag.removeprefix(SVG) for element in root.iter()}
    assert tags == {"svg", "rect", "text", "title", "ellipse", "line", "g", "circle"}
    if prefix.isprintable():
        assert root.findtext(f"{SVG}g/{SVG}title") == graph.ids[8]
    assert "<b>" not in explanation._repr_html_()
    assert explanation.picture.svg in explanation._repr_html_()
