import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import gcnkit
from gcnkit import InputError, TextClassifier
from gcnkit.backends import override_backend

TOPICS = np.array(["farm", "money", "sport"])
LATIN = np.array([f"w{i}" for i in range(120)])
# Every character is in words of every topic, so only pairs of them tell the topics apart.
CHINESE = np.array(
    [a + b for a in "天地人山水火木金土日月" for b in "东南西北春夏秋冬风雨雪"][:120]
)


def make_corpus(words=LATIN, separator=" ", size=300, signal=0.5):
    generator, topic = np.random.default_rng(0), np.arange(size) % 3
    topic_words = 3 * generator.integers(40, size=(size, 16)) + topic[:, None]
    word_indices = np.where(
        generator.random(topic_words.shape) < signal,
        topic_words,
        generator.integers(120, size=topic_words.shape),
    )
    splits = np.array(["train", "train", "train", "test", "test"])[np.arange(size) % 5]
    texts = [separator.join(row) for row in words[word_indices]]
    return pl.DataFrame({"text": texts, "label": TOPICS[topic], "split": splits})


def fit_model(table, split="split", **options):
    return TextClassifier(**{"epochs": 30, "hidden": 16} | options).fit(table, split=split)


def compute_accuracy(model, table):
    return (model.predict(table["text"])["prediction"] == table["label"]).mean()


@pytest.fixture(scope="module")
def table():
    return make_corpus()


@pytest.fixture(scope="module", params=["auto", "graph", "paper"])
def model(request, table):
    return fit_model(table, recipe=request.param)


def test_saved_model_reproduces_test_score(model, table, tmp_path):
    model.save(tmp_path / "m.safetensors")
    loaded = gcnkit.load(tmp_path / "m.safetensors")
    assert_frame_equal(loaded.predict(table), model.predict(table), check_exact=True)
    assert_frame_equal(loaded.transform(table), model.transform(table), check_exact=True)
    test_accuracy = compute_accuracy(loaded, table.filter(split="test"))
    assert test_accuracy == pytest.approx(model.metrics_["test"]["accuracy"])
    assert test_accuracy > 0.85
    assert sum(network["share"] for network in model.metrics_["networks"]) == pytest.approx(1)


def test_inductive_accuracy_matches_transductive(model, table):
    inductive_model = fit_model(table.filter(split="train"), recipe=model.recipe)
    # Five of the 120 documents.
    assert (
        compute_accuracy(inductive_model, table.filter(split="test"))
        > model.metrics_["test"]["accuracy"] - 0.04
    )


def test_prediction_is_independent_of_other_documents(model, table):
    texts = [*table["text"][:3], "", None, "never seen before", "w0 w3 w6 " * 20_000]
    batched = model.predict_proba(texts).drop("id").to_numpy()
    individual = np.vstack([model.predict_proba([text]).drop("id").to_numpy() for text in texts])
    np.testing.assert_allclose(batched, individual, atol=1e-5)
    np.testing.assert_allclose(batched.sum(1), 1, atol=1e-5)
    np.testing.assert_array_equal(batched[3], batched[5])
    assert batched[6].argmax() == 0
    assert model.predict([]).shape == (0, 6)
    assert model.transform(texts).shape == (7, 17)


def test_test_labels_do_not_affect_predictions(model, table):
    corrupted = pl.when(split="test").then(pl.lit("other")).otherwise("label")
    other_model = fit_model(table.with_columns(label=corrupted), recipe=model.recipe)
    assert_frame_equal(other_model.predict(table), model.predict(table), check_exact=True)


def test_linear_baseline_matches_scikit_learn():
    table = make_corpus(signal=0.25)
    model, train, test = fit_model(table), table.filter(split="train"), table.filter(split="test")
    reference = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LinearSVC())
    expected = reference.fit(train["text"], train["label"]).score(test["text"], test["label"])
    baselines = model.compare_baselines()["baselines"]
    assert baselines["tfidf_linear"]["accuracy"] == pytest.approx(expected, abs=0.01)
    assert baselines["majority"]["accuracy"] == pytest.approx(1 / 3)
    assert model.metrics_["test"]["accuracy"] > expected - 0.04


def test_auto_recipe_learns_word_order(table):
    phrases = {"farm": " x y z", "money": " z y x", "sport": " y x z"}
    ordered = make_corpus(signal=0).with_columns(pl.col("text") + pl.col("label").replace(phrases))
    assert fit_model(ordered).metrics_["test"]["accuracy"] > 0.95


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_fit_learns_unsegmented_script(recipe):
    model = fit_model(make_corpus(CHINESE, separator="", signal=0.7), recipe=recipe, epochs=60)
    assert model.metrics_["test"]["accuracy"] > 0.9


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_fit_accepts_empty_and_very_long_documents(table, recipe):
    long_text = " ".join(np.random.default_rng(0).choice(LATIN, 100_000))
    outliers = {"text": [None, "", "?!", long_text], "label": ["farm"] * 4, "split": ["train"] * 4}
    model = fit_model(pl.concat([table, pl.DataFrame(outliers)]), recipe=recipe)
    assert model.metrics_["test"]["accuracy"] > 0.85
    assert "There is no word in 3 documents." in model.notes_


def test_document_without_known_words_gets_class_prior(table):
    skewed = table.filter((pl.col("label") == "sport") | (pl.int_range(pl.len()) < 60))
    model = fit_model(skewed, recipe="paper", split="random", val_size=0, test_size=0)
    np.testing.assert_allclose(model.predict_proba([""]).row(0)[1:], [1 / 7, 1 / 7, 5 / 7], 1e-6)


def test_drawn_split_refits_on_all_labels(table):
    unique = table.with_row_index().with_columns(text=pl.format("only{}", "index"))
    model = fit_model(unique, split="random", recipe="paper", val_size=0)
    assert model.metrics_["test"]["accuracy"] < 0.5
    assert compute_accuracy(model, unique) > 0.98  # The 30 held-out labels too.


def test_split_column_val_rows_are_not_refitted(table):
    unique = table.with_row_index().with_columns(text=pl.format("only{}", "index"))
    unique = unique.with_columns(pl.col("split").replace("test", "val"))
    assert compute_accuracy(fit_model(unique), unique.filter(split="val")) < 0.5


def test_fit_learns_multilabel_column(table):
    labels = pl.format("{}|{}", "label", pl.col("label").replace({"farm": "land", "money": "city"}))
    model = fit_model(table.with_columns(label=labels))
    assert model.metrics_["test"]["micro_f1"] > 0.85
    assert model.predict(["w0 w3 w6 w9 w12 w15"])["prediction"][0] == "farm|land"
    assert model.compare_baselines()["baselines"]["tfidf_linear"]["micro_f1"] > 0.7


def test_fit_learns_with_plain_torch_operators(table):
    with override_backend():
        assert fit_model(table, recipe="graph", effort="quick").metrics_["test"]["accuracy"] > 0.85


@pytest.mark.parametrize("call_count", [5, 35, 65])
def test_interrupt_leaves_fitted_model(table, call_count):
    fractions = []

    def progress(update):
        fractions.append(update.done)
        if len(fractions) == call_count:
            raise KeyboardInterrupt

    model = TextClassifier(epochs=30, hidden=16)
    with pytest.raises(KeyboardInterrupt):
        model.fit(table, split="split", progress=progress)
    assert len(fractions) == call_count
    assert fractions == sorted(fractions)
    assert model.metrics_["interrupted"]
    assert compute_accuracy(model, table) > 0.8


def test_patience_keeps_best_epoch(table):
    network = fit_model(table, recipe="graph", epochs=200, patience=5).metrics_["networks"][0]
    assert network["kept_epoch"] + 5 == network["epochs"] < 200


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ({"batch_size": 8}, {}, "`batch_size` does not apply"),
        ({"recipe": "paper", "effort": "quick"}, {}, "`effort` does not apply"),
        ({}, {"label": "topic"}, "`label`: there is no column 'topic'"),
        ({}, {"text": "label"}, "`text` and `label`"),
        ({}, {"text": "blank"}, "No training document has a word"),
    ],
)
def test_invalid_arguments_are_rejected(table, options, columns, message):
    with pytest.raises(InputError, match=message):
        TextClassifier(**options).fit(table.with_columns(blank=pl.lit("-")), **columns)


@pytest.mark.parametrize("folds", [None, 3])
def test_duplicates_stay_in_one_part(folds):
    labels = np.random.default_rng(0).choice(["heads", "tails"], 150)
    table = make_corpus(size=150).select("text", label=labels)
    variants = pl.col("text"), pl.col("text").str.to_uppercase(), "Re: " + pl.col("text")
    table = pl.concat(table.with_columns(text=variant) for variant in variants)
    model = fit_model(table, split=None, effort="quick", folds=folds)
    predictions = model.predict_fit_tables()["predictions"]
    parts = predictions["fold" if folds else "split"].to_numpy().reshape(3, -1)
    assert (parts == parts[0]).all()
    assert model.metrics_["test"]["accuracy"] < 0.8


def test_split_column_duplicates_are_scored_separately(table):
    copies = table.filter(split="train").head(20).with_columns(split=pl.lit("test"))
    model = fit_model(pl.concat([table, copies]), effort="quick")
    expected = compute_accuracy(model, table.filter(split="test"))
    assert model.metrics_["test_without_duplicates"]["accuracy"] == pytest.approx(expected)


def test_fit_table_holds_held_out_predictions():
    table = make_corpus(signal=0.1).drop("split")
    model = fit_model(table, split=None, effort="quick")
    predictions = model.predict_fit_tables()["predictions"]
    for part in ("val", "test"):
        is_correct = (predictions["prediction"] == table["label"]).filter(
            predictions["split"] == part
        )
        assert is_correct.mean() == pytest.approx(model.metrics_[part]["accuracy"])
    assert compute_accuracy(model, table) > 0.95 > model.metrics_["test"]["accuracy"]


def test_label_columns_mask_missing_cells(table):
    is_known = pl.int_range(pl.len()) % 4 > 0
    table = table.with_columns(
        farm=(pl.col("label") == "farm").cast(int),
        sport=pl.when(is_known).then((pl.col("label") == "sport").cast(int)),
    )
    model = TextClassifier(epochs=30, hidden=16, effort="quick").fit(table, label="farm,sport")
    assert model.metrics_["test"]["roc_auc"] > 0.95
    assert model.predict(["w1 w4 w7 w10 w13", "w2 w5 w8 w11"])["prediction"].to_list() == [
        "",
        "sport",
    ]


@pytest.mark.parametrize("recipe", ["auto", "paper"])
def test_model_file_holds_no_word(recipe, tmp_path):
    texts = [f"patient{row} has {'cough' if row % 2 else 'fracture'}" for row in range(40)]
    fit_model({"text": texts, "label": ["a", "b"] * 20}, None, recipe=recipe).save(tmp_path / "m")
    content = (tmp_path / "m").read_bytes()
    assert not any(word in content for word in (b"patient", b"cough", b"fracture"))


def test_saved_reading_options_apply_and_integer_ids_keep_their_type(table):
    table = table.with_row_index("key")
    model = fit_model(gcnkit.read_documents(table, id="key"), recipe="graph", epochs=1)
    assert model.predict(table.tail(2))["id"].to_list() == [298, 299]
