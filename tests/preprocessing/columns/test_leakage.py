import numpy as np
import pytest

from gcnkit import read_graph
from gcnkit.preprocessing.columns import FeatureEncoder, leakage
from gcnkit.preprocessing.labels import read_label_set

LABEL = np.random.default_rng(0).integers(0, 3, 200)
NUMBER = np.random.default_rng(1).normal(size=200)
NOISE = np.random.default_rng(2).normal(size=200)
NAMES = np.array(["cat", "dog", "eel"])[LABEL]
LABEL_SETS = np.array(["a", "a|b", "b|c"])[LABEL]


@pytest.fixture
def fit_encoder(make_table):
    def fit_with_labels(keep=(), **columns):
        table = make_table(**columns)
        supervision = read_label_set(table, "label", "split" if "split" in columns else None)
        return FeatureEncoder.fit(table, supervision=supervision, keep=keep)

    return fit_with_labels


def has_predictor_note(encoder):
    return any("Nearly determines" in note for note in encoder.notes)


@pytest.mark.parametrize(
    ("label", "x"),
    [
        (NAMES, LABEL * 7 + 100),
        (LABEL, NAMES),
        (NAMES, np.where(NOISE > 1, np.nan, LABEL)),
        (NAMES, np.where(LABEL == 0, "", NAMES)),
        (NAMES, LABEL == 1),
        (LABEL_SETS, LABEL == 2),
        (NUMBER.round(3), np.exp(-NUMBER)),
    ],
    ids=["code", "name", "missing", "missing for a class", "one-hot", "one of several", "monotone"],
)
def test_restated_label_is_excluded_unless_kept(fit_encoder, label, x):
    encoder = fit_encoder(label=label, x=x, other=NOISE)
    assert encoder.feature_names == ("other",)
    assert any("restates the label: 'x'" in note and "`keep`" in note for note in encoder.notes)
    assert fit_encoder(label=label, x=x, other=NOISE, keep=["X"]).width > 1


@pytest.mark.parametrize(
    ("label", "x"),
    [
        (NAMES, np.where(NOISE > 1.6, "cat", NAMES)),
        (NAMES, LABEL + NOISE / 20),
        (NUMBER, NUMBER + NOISE / 20),
        (NUMBER, np.char.add("band", (NUMBER * 4).round().astype(int).astype(str))),
    ],
)
def test_strong_predictor_is_used_and_reported(fit_encoder, label, x):
    encoder = fit_encoder(label=label, x=x)
    assert encoder.width > 0
    assert has_predictor_note(encoder)


@pytest.mark.parametrize("label", [LABEL, NUMBER])
def test_weak_predictor_is_not_reported(fit_encoder, label):
    encoder = fit_encoder(label=label, x=label + NOISE / 2)
    assert (encoder.width, has_predictor_note(encoder)) == (1, False)


@pytest.mark.parametrize("count", [2, 4, 8, 16, 40])
@pytest.mark.parametrize("kind", ["two classes", "one label a class", "number"])
def test_random_columns_are_not_excluded(fit_encoder, count, kind):
    rng = np.random.default_rng(count)
    label = {
        "two classes": np.arange(count) % 2,
        "one label a class": np.arange(count),
        "number": rng.normal(size=count),
    }[kind]
    columns = {f"b{i}": rng.integers(0, 2, count) for i in range(150)}
    columns |= {f"r{i}": rng.normal(size=count) for i in range(50)}
    encoder = fit_encoder(label=label, **columns)
    assert set(encoder.column_types.values()).isdisjoint(leakage.LEAK_REASONS)
    assert not has_predictor_note(encoder)


def test_only_training_labels_are_read(fit_encoder):
    split = ["train"] * 100 + ["val", "test"] * 50
    unrelated = np.roll(LABEL, 1)
    assert fit_encoder(label=np.r_[LABEL[:100], unrelated[100:]], x=NAMES, split=split).width == 0
    assert fit_encoder(label=np.r_[unrelated[:100], LABEL[100:]], x=NAMES, split=split).width == 3


ROWS = np.arange(1000)
IS_POSITIVE = np.random.default_rng(3).random(len(ROWS)) < 0.2
IS_LABELLED = ROWS < 800
IS_FLIPPED = ROWS % 200 == 0
FEATURE = IS_POSITIVE + np.random.default_rng(4).normal(size=len(ROWS))
REASONS = np.where(IS_POSITIVE, np.array(["price", "moved", "service"])[ROWS % 3], "active")
CHURN = np.where(IS_POSITIVE, "yes", "no")
PARTIAL_CHURN = np.where(IS_LABELLED, CHURN, "")


@pytest.mark.parametrize("label", [CHURN, PARTIAL_CHURN], ids=["all labelled", "partly labelled"])
@pytest.mark.parametrize(
    "x",
    [
        IS_POSITIVE ^ IS_FLIPPED,
        np.where(IS_POSITIVE, FEATURE + 10, 0),
        np.where(IS_POSITIVE, (ROWS * 3).astype("datetime64[D]").astype(str), ""),
        np.where(IS_POSITIVE, np.char.add("left because of ", ROWS.astype(str)), ""),
    ],
    ids=["flipped", "refund", "cancellation date", "comment"],
)
def test_near_copy_is_excluded_unless_kept(fit_encoder, label, x):
    encoder = fit_encoder(label=label, x=x, other=FEATURE)
    assert encoder.column_types["x"] == leakage.NEARLY_COPIES
    assert encoder.feature_names == ("other",)
    assert fit_encoder(label=label, x=x, other=FEATURE, keep=["x"]).width > 1


def test_near_copy_of_numeric_label_is_excluded(fit_encoder):
    encoder = fit_encoder(label=FEATURE, x=np.where(IS_FLIPPED, -FEATURE, 3 * FEATURE))
    assert encoder.column_types["x"] == leakage.NEARLY_COPIES


@pytest.mark.parametrize(
    ("label", "placeholder", "expected"),
    [
        (CHURN, REASONS, leakage.REFINES),
        (PARTIAL_CHURN, "", leakage.REFINES),
        (PARTIAL_CHURN, "active", leakage.REFINES),
        (PARTIAL_CHURN, "pending", leakage.REFINES),
        (PARTIAL_CHURN, REASONS, "category"),
    ],
)
def test_refinement_is_used_only_if_unlabelled_rows_have_it(
    fit_encoder, label, placeholder, expected
):
    encoder = fit_encoder(label=label, x=np.where(IS_LABELLED, REASONS, placeholder))
    assert encoder.column_types["x"] == expected


@pytest.mark.parametrize("placeholder", [np.nan, 0.0])
@pytest.mark.parametrize("x", [FEATURE, np.where(ROWS % 2, IS_POSITIVE, 0)], ids=["real", "sparse"])
def test_column_without_values_on_unlabelled_rows_is_excluded(fit_encoder, x, placeholder):
    encoder = fit_encoder(label=PARTIAL_CHURN, x=np.where(IS_LABELLED, x, placeholder), z=FEATURE)
    assert encoder.column_types["x"] == leakage.UNAVAILABLE
    assert encoder.feature_names == ("z",)


def test_unlabelled_rows_of_another_kind_exclude_no_column(fit_encoder):
    columns = {f"x{k}": np.where(IS_LABELLED, np.roll(FEATURE, k), np.nan) for k in range(3)}
    encoder = fit_encoder(label=PARTIAL_CHURN, **columns)
    assert [encoder.column_types[name] for name in columns] == ["number"] * 3
    assert "unlabelled rows are constant or empty" in encoder.notes[-1]


def test_nodes_absent_from_node_table_exclude_no_column():
    nodes = {"id": ROWS[:800], "label": CHURN[:800], "x": FEATURE[:800]}
    table = read_graph({"source": ROWS[:-1], "target": ROWS[1:]}, nodes).node_table
    encoder = FeatureEncoder.fit(table, supervision=read_label_set(table, "label"))
    assert encoder.column_types["x"] == "number"


def test_each_of_several_label_columns_is_checked(make_table):
    masked = np.where(ROWS % 7, IS_POSITIVE, np.nan)
    table = make_table(a=masked, b=ROWS % 2, x=IS_POSITIVE ^ IS_FLIPPED, z=FEATURE)
    encoder = FeatureEncoder.fit(table, supervision=read_label_set(table, "a,b"))
    assert encoder.feature_names == ("z",)
