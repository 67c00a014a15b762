"""The page in Chromium. Each test also fails on a console message or a network request."""

import shlex
from dataclasses import replace
from itertools import pairwise

import pytest

import gcnkit
from gcnkit.report import build_report

ID = "</script><b>x"
LONG_ID = "start" + "🙂" * 200 + "end"
CLASSES = ["<i>a</i> &amp; %{x}", "$b$<br>", "<!--<script>"]
COLUMN = "<img src=x>{{ 1 + 1 }}"
GET_BOXES = "elements => elements.map((element) => element.getBoundingClientRect().toJSON())"


@pytest.fixture
def open_page(browser, tmp_path):
    context, errors, path = browser.new_context(), [], tmp_path / "page.html"
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request.url == path.as_uri() or errors.append(request.url))

    def open_page(html, width=1280, color_scheme="light"):
        path.write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=color_scheme)
        page.goto(path.as_uri())
        page.frames[-1].wait_for_selector("body[data-ready]")
        return page

    yield open_page
    context.close()
    assert errors == []


@pytest.fixture(scope="module")
def model(make_graph):
    ids = [ID, LONG_ID, "007", "7", *(f"n{row}" for row in range(4, 90))]
    graph = make_graph(90, ids=ids, names=CLASSES)
    graph = graph.replace(nodes=graph.nodes.rename({"group": COLUMN}))
    return gcnkit.NodeClassifier(recipe="paper", epochs=90, test_size=0.3).fit(graph, COLUMN)


@pytest.fixture(scope="module")
def report(model):
    return model.report()


def search_id(page, text):
    page.fill("#search", text)
    return page.text_content("#result")


def test_search_and_hover_show_user_text_literally(open_page, model, report):
    page = open_page(report.to_html())
    predictions = model.predict_fit_tables()["predictions"]["prediction"]
    assert COLUMN in page.text_content("h1")
    assert page.locator("#plot-graph .legendtext").all_text_contents() == list(model.classes_)
    assert set(CLASSES) <= set(page.locator("#classes td").all_text_contents())
    assert "$b$<br>" in page.locator("#plot-confusion .ytick").all_text_contents()

    assert search_id(page, ID).startswith(f"{ID} · prediction: {predictions[0]} ·")
    page.locator("#plot-embedding .annotation-text").wait_for()
    assert page.locator(".annotation-text").all_text_contents() == [ID, ID]
    assert search_id(page, "7").startswith(f"7 · prediction: {predictions[3]} ·")
    assert search_id(page, " N12 ").startswith("n12 ·")
    assert f"end · prediction: {predictions[1]} ·" in search_id(page, LONG_ID)
    assert search_id(page, "00").endswith("is not the id of any node. Ids that contain it: 007.")
    page.locator(".annotation-text").first.wait_for(state="detached")
    page.click("#result button")
    assert page.text_content("#result").startswith("007 ·")
    search_id(page, "")

    page.locator("#plot-graph").scroll_into_view_if_needed()
    x, y = page.evaluate(
        """() => {
            const points = [...document.querySelectorAll("#plot-graph .scatterlayer .point")];
            const box = points.find((point) => point.__data__.data === 0).getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2];
        }"""
    )
    page.mouse.move(x, y)
    tooltip = page.text_content("#plot-graph .hovertext")
    assert tooltip.startswith(f"{ID}prediction: {predictions[0]}")
    page.mouse.click(x, y)
    page.wait_for_function("id => document.getElementById('search').value === id", arg=ID)


def test_node_search_explains_and_restores_view(open_page, model, report):
    graph, table = model.data_, model.predict_fit_tables()["predictions"]
    page = open_page(replace(report, explain_command="gcnkit explain m e.csv").to_html())
    page.evaluate(
        """async () => {
            await Plotly.relayout("plot-graph", {"xaxis.range": [90, 91], "yaxis.range": [90, 91]});
            await Plotly.restyle("plot-embedding", {visible: "legendonly"});
        }"""
    )
    result = search_id(page, ID)
    runner_up = sorted(CLASSES, key=lambda name: table[f"p_{name}"][0])[1]
    assert f"runner-up: {runner_up} ({table[f'p_{runner_up}'][0]:.0%})" in result
    neighbors = graph.adjacency[[0]].indices
    expected = [graph.ids[int(i)] for i in neighbors if graph.nodes[COLUMN][int(i)] and i][:5]
    assert page.locator("#related button").all_text_contents() == expected
    assert shlex.split(page.text_content("#explain"))[-3:] == ["e.csv", "--node", ID]

    for name in ("graph", "embedding"):
        page.locator(f"#plot-{name} .annotation-text").wait_for()
        page.wait_for_function(
            """name => [...document.querySelectorAll(`#plot-${name} .scatterlayer .point`)]
                .some((point) => point.__data__.data === 0)""",
            arg=name,
        )


def test_link_search_lists_all_recommendations(open_page, make_graph):
    graph = make_graph(90)
    model = gcnkit.LinkPredictor(effort="quick", epochs=2, top_k=4).fit(graph)
    page = open_page(model.report(baselines=False).to_html())
    assert page.text_content("#headline .overline") == "Test recall@4"
    search_id(page, "n7")
    expected = model.predict(graph).filter(source="n7")
    assert page.locator("#related button").all_text_contents() == expected["target"].to_list()
    assert f"({expected['score'][0]:.3f})" in page.text_content("#related")


def test_page_fits_phone_width_in_dark_theme(open_page, report):
    page = open_page(report.to_html(), width=360, color_scheme="dark")
    search_id(page, ID)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    boxes = page.locator(".plot .xy > .nsewdrag").evaluate_all(GET_BOXES)
    assert len(boxes) == page.locator(".plot").count()
    assert min(box["width"] for box in boxes) > 100
    get_background = "element => getComputedStyle(element).backgroundColor"
    card = page.locator("#graph").evaluate(get_background)
    assert card == page.locator("#graph .main-svg").first.evaluate(get_background)
    assert card == "rgb(27, 33, 43)"


def test_many_classes_are_legible_and_sortable(open_page, make_graph):
    names = [f"Computer {index} and machine learning" for index in range(20)]
    graph = make_graph(600, 20, names=names)
    model = gcnkit.NodeClassifier(recipe="paper", epochs=5, test_size=0.5).fit(graph, "group")
    page = open_page(model.report(baselines=False).to_html(), width=375)
    for axis, start, size in (("x", "x", "width"), ("y", "y", "height")):
        ticks = page.locator(f"#plot-confusion .{axis}tick text")
        assert len(set(ticks.all_text_contents())) == 20
        boxes = sorted(ticks.evaluate_all(GET_BOXES), key=lambda box: box[start])
        assert all(b[start] - a[start] > 0.8 * a[size] for a, b in pairwise(boxes))

    def read_column(number):
        cells = page.locator(f"#classes td:nth-child({number})").all_text_contents()
        return [float(cell.rstrip("%")) for cell in cells]

    assert "20 rows" in page.text_content("#classes")
    assert read_column(5) == sorted(read_column(5))
    counts = read_column(2)
    for reverse in (False, True):
        page.click("#classes th:nth-child(2) button")
        assert read_column(2) == sorted(counts, reverse=reverse)


def test_sampled_page_locates_undrawn_nodes(open_page, make_graph, monkeypatch, parse_page_data):
    monkeypatch.setattr("gcnkit.sampling.report_rows.MAX_DRAWN_ROWS", 100)
    monkeypatch.setattr("gcnkit.sampling.report_rows.SAMPLE_SIZE", 100)
    graph = make_graph(600)
    model = gcnkit.NodeEmbedder(dim=4, epochs=1).fit(graph)
    complete = model.report().to_html()
    monkeypatch.setattr("gcnkit.report.points._MAX_INDEX_BYTES", 0)
    sampled = model.report().to_html()
    drawn = parse_page_data(sampled)["index"]["ids"]
    other = min(set(graph.ids) - set(drawn))

    page = open_page(sampled)
    assert "This is a sample: 100 of the 600 nodes" in page.text_content("#graph")
    assert "is not among the 100 sampled nodes" in search_id(page, other)
    assert "The arrow marks it" in search_id(page, drawn[-1])
    assert page.locator(".annotation-text").all_text_contents() == [drawn[-1]] * 2

    result = search_id(open_page(complete), other)
    assert result.startswith(f"{other} · neighbors: ")
    assert "The arrow marks the nearest drawn node" in result
    nearest = page.text_content("#result button")
    assert nearest in drawn
    assert page.locator(".annotation-text").all_text_contents() == [nearest] * 2


def test_epoch_animation_plays_in_notebook_frame(open_page):
    club = gcnkit.datasets.karate()
    model = gcnkit.NodeClassifier(recipe="paper", epochs=4).fit(club, "label", "split")
    evaluation = model.build_evaluation()
    data = replace(evaluation.report_data, epoch_embeddings=model.trace_hidden_layers())
    report = build_report(replace(evaluation, report_data=data))
    frame = open_page(f"<!doctype html><meta charset=utf-8>{report._repr_html_()}").frames[-1]
    frame.evaluate(
        """() => {
            const plot = document.getElementById("plot-epochs");
            window.seen = new Set();
            plot.on("plotly_animatingframe", ({ frame }) => seen.add(String(frame.data[1].x)));
        }"""
    )
    frame.click("#plot-epochs .updatemenu-button")
    frame.wait_for_function("() => seen.size === 5")
    assert search_id(frame, "33").startswith("33 · prediction: ")
    assert frame.text_content("#explain") == 'model.explain(graph, "33")'
