"""Reading labels: kinds, spellings, several labels, missing values and the split."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcnkit import InputError, read_graph
from gcnkit.graph import Table
from gcnkit.modelfile.codec import decode_value, encode_value
from gcnkit.preprocessing.labels import read_input_labels, read_label_set
from gcnkit.preprocessing.splits import Split


def build_table(**columns):
    frame = pl.DataFrame(columns, strict=False)
    return Table(pl.Series("id", range(len(frame))).cast(pl.String), frame)


def read_column(label, split=None, column_type=None, **options):
    table = build_table(label=label, **({} if split is None else {"split": split}))
    table = replace(table, column_types={"label": column_type} if column_type else {})
    return read_label_set(table, "label", split and "split", **options)


def test_spellings_merge_under_the_most_frequent():
    result = read_column(["Yes", "yes ", "No", "Yes", "", None])
    assert result.codec.classes == ("No", "Yes")
    assert result.y.tolist() == [1, 1, 0, 1, -1, -1]
    assert result.split_names.to_list() == ["train"] * 4 + [None] * 2
    assert "'yes'" in result.notes[0]
    assert "no score" in result.notes[-1]


def test_full_width_letters_and_final_period_merge():
    result = read_column(["ｒｅｔａｉｌ", "trade", "retail.", "retail", "retail"])
    assert result.codec.classes == ("retail", "trade")
    assert result.y.tolist() == [0, 1, 0, 0, 0]
    assert "'retail.'" in result.notes[0]


@pytest.mark.parametrize("classes", [("CO", "Co", "Ni"), ("AA", "Aa", "aa")])
def test_case_distinguishes_symbols(classes):
    result = read_column(list(classes) * 3)
    assert result.codec.classes == classes
    assert result.y.tolist() == [0, 1, 2] * 3


def test_ambiguous_case_is_refused_until_type_is_declared():
    label = ["NY", "ny", "LA"] * 3
    with pytest.raises(InputError, match=r"'NY', 'ny'.*`type="):
        read_column(label)
    assert read_column(label, column_type="category").codec.classes == ("LA", "NY", "ny")


def test_classes_are_in_natural_order():
    assert read_column(["c10", "c2", "B", "a"]).codec.classes == ("a", "B", "c2", "c10")
    codec = read_column(["10", "-2", "9", "-3"], task="classes").codec
    assert codec.classes == ("-3", "-2", "9", "10")


@pytest.mark.parametrize("word", ["unknown", "-1", "N/A", "NA", "?", "-999"])
def test_placeholders_are_missing_unless_type_is_declared(word):
    label = ["1", "2", word, "2", "1", "2"]
    for result in (read_column(label), read_column(label, missing=[word.upper()])):
        assert result.codec.classes == ("1", "2")
        assert result.y.tolist() == [0, 1, -1, 1, 0, 1]
    assert any(repr(word) in note and "`type=" in note for note in read_column(label).notes)
    assert word in read_column(label, column_type="category").codec.classes


@pytest.mark.parametrize(
    "classes",
    [("high", "low", "none"), ("AS", "EU", "NA"), ("-1", "1"), ("-2", "-1", "0"), ("a", "unknown")],
)
def test_plausible_classes_are_kept(classes):
    assert read_column(list(classes) * 2).codec.classes == classes


def test_minus_one_beside_zero_and_one_is_refused_as_ambiguous():
    with pytest.raises(InputError, match='`missing="-1"`'):
        read_column([-1, 0, 1])
    assert read_column([-1, 0, 1], missing=-1).y.tolist() == [-1, 0, 1]
    assert read_column([-1, 0, 1], column_type="category").y.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("label", "task", "kind"),
    [
        ([0, 1, 2, 3], "auto", "classes"),
        ([100, 200, 300] * 5, "auto", "classes"),
        (list(range(40)) * 5, "auto", "classes"),
        (list(range(18, 80)) * 5, "auto", "number"),
        ([250_000, 310_000, 199_000], "auto", "number"),
        (["0,5", "1,25", "NA"], "auto", "number"),
        (["1", "2", "3", "1", "2", "1|2"], "auto", "multilabel"),
        (["1", "2", "3", "1", "2", "1;2"], "auto", "multilabel"),
        (["1", "2", "3", "1,2", "2,3", "1,2,3"], "auto", "multilabel"),
        (["Portland, OR", "Portland, ME", "Salem, OR"], "auto", "classes"),
        (["[0, 10)", "[10, 20)"], "auto", "classes"),
        ([0.5, 1.5], "categorical", "classes"),
        (["a|b", "a"], "categorical", "multilabel"),
        (["a|b", "a"], "classes", "classes"),
        (["a", "b"], "multilabel", "multilabel"),
        ([0, 1], "number", "number"),
        ([[0.5, 2.0], [1.5, 3.0]], "auto", "number"),
        ([[3, 7], [7, 9]], "auto", "multilabel"),
    ],
)
def test_kind_follows_column_unless_overridden(label, task, kind):
    assert read_column(label, task=task).codec.kind == kind


@pytest.mark.parametrize(
    "forms",
    [
        [[1, 2, None], [1.0, 2.0, np.nan], ["1", "2", None], ["1.0", "2.0", "NaN"]],
        [[False, True, None], ["False", "True", ""], ["FALSE", "TRUE", None]],
        [["a|b", "b", None], [["a", "b"], ["b"], None], ["b | a|", "b|b", "|"]],
        [
            pl.Series(np.array([[1, 1], [0, 1], [np.nan, np.nan]])),
            [[1, 1], [0, 1], None],
            ["[1, 1]", "[0 1]", ""],
        ],
        [[0.5, 1.25, None], ["0,5", "1,25", "n/a"], ["5e-1", "1.25", ""]],
    ],
    ids=["codes", "booleans", "multilabel", "indicators", "numbers"],
)
def test_text_and_typed_columns_are_interchangeable(forms):
    expected = read_column(forms[0]).y
    for fitted in forms:
        result = read_column(fitted)
        np.testing.assert_array_equal(result.y, expected)
        codec = decode_value(encode_value(result.codec))
        assert codec == result.codec
        for applied in forms:
            rows, y, notes = read_input_labels(build_table(label=applied), codec, None)
            assert (rows.tolist(), notes) == ([0, 1], ())
            np.testing.assert_array_equal(y, expected)


def test_joined_labels_become_indicators():
    result = read_column(["b|a", "c", "unknown", "a|unknown"], missing=["unknown"])
    assert result.y.tolist() == [[1, 1, 0], [0, 0, 1], [-1, -1, -1], [1, 0, 0]]
    assert result.train.tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    "label",
    [
        ["['a', 'b']", "['b', 'a']", "['b']"],
        ['["a","b"]', '["b","a"]', '["b"]'],
        ["['a' 'b']", "['b' 'a']", "['b']"],
        ["('a', 'b')", "('b', 'a')", "('b',)"],
        ["{a,b}", "{b,a}", "{b}"],
        ["[a, b]", "[b, a]", "[b]"],
        ["a;b", "b; a", "b"],
        ["a, b", "b,a", "b"],
    ],
)
def test_lists_and_separators_give_several_labels(label):
    result = read_column(label)
    assert (result.codec.kind, result.codec.classes) == ("multilabel", ("a", "b"))
    assert result.y.tolist() == [[1, 1], [1, 1], [0, 1]]


@pytest.mark.parametrize(
    "label", [["['a', 'b']", "[]", "", "['a']"], [["a", "b"], [], None, ["a"]]]
)
def test_empty_list_is_a_row_of_negatives(label):
    assert read_column(label).y.tolist() == [[1, 1], [0, 0], [-1, -1], [1, 0]]
    assert read_column(label, missing="[]").train.tolist() == [0, 3]


@pytest.mark.parametrize("label", ["a, B", ["a", "b"]])
def test_label_columns_mask_missing_cells_and_keep_zero_rows(label):
    table = build_table(a=[1, 0, None, None], b=["no", "false", "yes", "NA"])
    result = read_label_set(table, label)
    assert (result.codec.kind, result.codec.classes) == ("multilabel", ("a", "b"))
    assert result.y.tolist() == [[1, 0], [0, 0], [-1, 1], [-1, -1]]
    assert result.train.tolist() == [0, 1, 2]
    assert list(result.reserved_columns) == ["a", "b"]
    _, y, _ = read_input_labels(build_table(B=[1, 0]), result.codec, None)
    assert y.tolist() == [[-1, 1], [-1, 0]]


def test_minus_one_is_negative_only_in_columns_without_zeros():
    signed = build_table(a=[1, -1], b=[-1, None])
    assert read_label_set(signed, "a,b").y.tolist() == [[1, 0], [0, -1]]
    codec = read_label_set(build_table(a=[1, 0], b=[0, 1]), "a,b").codec
    assert read_input_labels(signed, codec, None)[1].tolist() == [[1, -1], [-1, -1]]


def test_numeric_label_columns_give_a_matrix():
    result = read_label_set(build_table(a=[0.5, None, None], b=["1,25", "2", None]), "a,b")
    assert (result.codec.kind, result.train.tolist()) == ("number", [0, 1])
    read = read_label_set(build_table(y=[{"a": 0.5, "b": 1.25}, {"a": None, "b": 2}, None]), "y")
    for y in (result.y, read.y):
        np.testing.assert_array_equal(y, [[0.5, 1.25], [np.nan, 2], [np.nan, np.nan]])


def test_column_name_with_comma_is_one_label():
    table = build_table(**{"a,b": ["x", "y"], "a": [0, 1], "b": [1, 0]})
    assert read_label_set(table, "a,b").codec.classes == ("x", "y")


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ([1, -1], {}, "'b' holds -1.*`missing=\"-1\"`"),
        ([1, 5], {"task": "categorical"}, "NodeRegressor"),
        (["red", "blue"], {}, "'red'.*must be 0/1 or numeric"),
        ([None, None], {}, "value in the label column 'b'"),
        ([1, 0], {"task": "classes"}, "one label column"),
    ],
)
def test_invalid_label_columns_are_refused(second, options, message):
    with pytest.raises(InputError, match=message):
        read_label_set(build_table(a=[0, 1], b=second), "a,b", **options)


@pytest.mark.parametrize(
    ("label", "positive", "expected"),
    [
        (["ok", "ok", "fraud"], None, "fraud"),
        (["a", "b"], None, "b"),
        (["Yes", "Yes", "no"], None, "Yes"),
        ([1, 1, 0], None, "1"),
        ([True, True, False], None, "true"),
        (["ok", "ok", "fraud"], "OK", "ok"),
        ([1, 0, 0], 0, "0"),
        ([True, False], False, "false"),
    ],
)
def test_positive_class(label, positive, expected):
    assert read_column(label, positive=positive).codec.positive == expected


def test_missing_code_among_numbers_is_missing_unless_type_is_declared():
    label = [1.5, -999, 2.5]
    for result in (read_column(label), read_column(label, missing=["-999"])):
        np.testing.assert_array_equal(result.y, [1.5, np.nan, 2.5])
    assert any("'-999'" in note for note in read_column(label).notes)
    assert read_column(label, column_type="number").y.tolist() == label


@pytest.mark.parametrize(
    ("seen", "placeholder"),
    [
        (["a", "b"], "?"),
        (["a", "b"], "Unknown"),
        ([0, 1], -1),
        (["a|b", "b"], "NA"),
        ([0.5, 1.5], -999.0),
        ([[0.5, 1.5], [2.5, 0.5]], [-999.0, -999.0]),
    ],
)
def test_placeholder_outside_training_rows_is_no_label(seen, placeholder):
    result = read_column([*seen, seen[0], placeholder], ["train"] * 2 + ["test"] * 2)
    assert result.test.tolist() == [2]
    rows, _, notes = read_input_labels(build_table(label=[placeholder, *seen]), result.codec, None)
    assert (rows.tolist(), notes) == ([1, 2], ())


def test_code_in_test_row_is_a_number_if_training_labels_are_negative():
    assert read_column([-2.5, 1.5, -1.0], ["train", "train", "test"]).y[2] == -1


def test_marker_with_final_period_is_no_class():
    assert read_column(["yes", "no", "n.a."]).y.tolist() == [1, 0, -1]


def test_missing_code_in_several_label_columns_is_masked():
    table = build_table(a=[0.5, -999.0, 2.5], b=[1.5, 3.5, -999.0])
    expected = [[0.5, 1.5], [np.nan, 3.5], [2.5, np.nan]]
    np.testing.assert_array_equal(read_label_set(table, "a,b").y, expected)
    assert read_label_set(replace(table, column_types={"a": "number"}), "a,b").y.min() == -999
    binary = read_label_set(build_table(a=[0, -999, 1], b=[1, 0, 0]), "a,b")
    assert (binary.codec.kind, binary.y.tolist()) == ("multilabel", [[0, 1], [-1, 0], [1, 0]])


def test_outlier_is_named():
    label = np.linspace(0.5, 2, 100)
    label[17] = 1e6
    result = read_column(label)
    assert "1 outlier: about 1e+06 at node '17'" in result.notes[-1]
    assert 17 in result.train


@given(
    st.sampled_from([["a", "b"], ["1", "2"], ["a|b", "b"], ["1.250", "2.375"]]),
    st.lists(
        st.sampled_from([None, "a", "A", "zebra", "a|b", "unknown", "-1", "7", "1,5", "inf"]),
        min_size=8,
        max_size=8,
    ),
    st.booleans(),
)
def test_test_and_unassigned_labels_influence_nothing(seen, others, has_val):
    split = ["test", None] * 4 + ["train"] * 30 + ["val" if has_val else "train"] * 10
    blank, filled = (read_column(first + seen * 20, split) for first in ([None] * 8, others))
    assert (filled.codec, filled.notes) == (blank.codec, blank.notes)
    assert filled.split_names.equals(blank.split_names)
    assert filled.train.tolist() == blank.train.tolist()
    assert filled.val.tolist() == blank.val.tolist()
    assert set(filled.test) <= {0, 2, 4, 6}
    np.testing.assert_array_equal(
        np.delete(filled.y, filled.test, axis=0), np.delete(blank.y, filled.test, axis=0)
    )


CELLS = [
    *(None, "", "a", "A", "ny", "NY", "a|b", "a;b", "b, a", "[]", "[", "['a']", "[0, 1]", "[1 0]"),
    *(
        "[0.5, nan]",
        "{}",
        "()",
        "0",
        "1",
        "-1",
        "2.5",
        "1,234",
        "1e400",
        "NA",
        "?",
        ".",
        "yes",
        "|",
    ),
]
ITEMS = st.sampled_from([None, 0.0, 1.0, 2.5, float("nan")])


@given(
    st.lists(st.sampled_from(CELLS), min_size=1, max_size=6)
    | st.lists(st.none() | st.lists(ITEMS, max_size=2), min_size=1, max_size=6),
    st.sampled_from(["auto", "categorical", "classes", "multilabel", "number"]),
    st.sampled_from(["label", "label,other"]),
)
def test_any_column_gives_labels_or_input_error(cells, task, label):
    table = build_table(label=cells * 5, other=cells[::-1] * 5)
    with suppress(InputError):
        result = read_label_set(table, label, task=task)
        rows, y, _ = read_input_labels(table, result.codec, None)
        assert rows.tolist() == sorted([*result.train, *result.val, *result.test])
        np.testing.assert_array_equal(y, result.y)


def test_unseen_test_class_is_kept_and_unlabelled_test_row_is_dropped():
    result = read_column(["a", "b", "c", None, "B", "a"], ["train"] * 2 + ["test"] * 3 + [None])
    assert result.y.tolist() == [0, 1, 2, -1, 1, -1]
    assert result.test.tolist() == [2, 4]


def test_test_and_later_numbers_follow_decimal_mark_of_training_rows():
    result = read_column(["0,5", "1,25", "1,234"], ["train", "train", "test"])
    assert result.y[2] == 1.234
    assert read_input_labels(build_table(label=["7.250"]), result.codec, None)[1] == [7250]


def test_tenth_of_train_validates_without_val_rows():
    result = read_column(["a"] * 80 + ["b"] * 30, ["train"] * 100 + ["test"] * 10)
    assert np.bincount(result.y[result.val]).tolist() == [8, 2]
    assert sorted([*result.train, *result.val]) == list(range(100))
    assert result.split_names[result.val].to_list() == ["val"] * 10
    assert result.drawn_parts == ("val",)


def test_drawn_split_covers_exactly_the_labelled_rows():
    result = read_column(["a", "b", None] * 50, val_size=0.2, test_size=0.3)
    assert [len(rows) for rows in (result.train, result.val, result.test)] == [50, 20, 30]
    assert result.split_names.is_null().to_list() == [False, False, True] * 50


def test_with_split_moves_rows():
    result = read_column(["a", "b", None, "a"]).with_split(Split(*np.array([[3], [0], [1]])))
    assert result.split_names.to_list() == ["val", "test", None, "train"]
    assert result.folds[0].train.tolist() == result.train.tolist() == [3]


@pytest.mark.parametrize(
    "columns",
    [
        {"Split": ["train", "train", "val", "test"]},
        {"subset": ["Training", "training", "dev", "test"], "travel": ["train", "car"] * 2},
        {"train_mask": [1, 1, 0, 0], "val_mask": [0, 0, 1, 0], "test_mask": [0, 0, 0, 1]},
        {"is_train": [True, True, False, False], "is_val": [0, 0, 1, 0], "is_test": [0, 0, 0, 1]},
    ],
)
def test_split_column_is_detected(columns):
    table = build_table(label=["a", "b"] * 2, **columns)
    result = read_label_set(table, "label")
    assert result.split_names.to_list() == ["train", "train", "val", "test"]
    assert read_input_labels(table, result.codec, result.split_column)[0].tolist() == [0, 1]
    assert read_label_set(table, "label", "random").split_column is None


@pytest.mark.parametrize(
    "columns", [{"split": ["2:1", "3:1"]}, {"split": ["train", None]}, {"is_valid": [1, 0]}]
)
def test_other_columns_are_not_taken_for_a_split(columns):
    assert read_label_set(build_table(label=["a", "b"], **columns), "label").split_column is None


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": ["train", "test"], "y": ["test", "train"]}, "Several columns hold a split"),
        ({"split": ["train", "holdout"]}, "'holdout'.*`split=\"random\"`"),
    ],
)
def test_unclear_split_column_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        read_label_set(build_table(label=["a", "b"], **columns), "label")


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"split": ["train"] * 300}])
def test_duplicates_stay_in_one_part(options):
    groups = np.arange(300) % 100
    result = read_column(groups % 2, groups=groups, **options)
    for fold in result.folds:
        assert len(fold.val)
        assert sum(len(set(groups[rows])) for rows in fold) == 100


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        (["", ""], {}, "No node has a label"),
        (["", ""], {"task": "number"}, "No node has a label"),
        (["a", "b"], {"split": ["test", "test"]}, "No node marked train"),
        (["red", "Red", "b"], {"split": ["train", "train", "test"]}, "the same label, 'Red'"),
        ([f"{i}.5" for i in range(9)] + ["3.5x"], {}, r"node '9'.*'3\.5x'.*`missing`"),
        ([1.5, np.inf], {"task": "number"}, "node '1'.*not a finite number"),
        ([1.5, 1e305], {"task": "number"}, "node '1'.*within ±1e300"),
        ([f"n{i}" for i in range(10_001)], {}, "limit is 10,000"),
        ([f"{k}.5" for k in range(30)] + [">100"] * 20, {}, "'>100', which is not a finite"),
        (np.linspace(0, 1, 200), {"task": "categorical"}, "NodeRegressor"),
        ([b"\xff", b"a"], {}, "type Binary"),
        (["a", "b"], {"task": "ranking"}, "`task`"),
        (["a", "b"], {"positive": "c"}, "`positive` must be one of the classes 'a', 'b'"),
        (["a", "b", "c"], {"positive": "c"}, "`positive` applies to two classes"),
        (["a", "b", "c"], {"threshold": 0.3}, "`threshold` applies"),
        (["a", "b"], {"coverage": 0.8}, "`coverage` applies"),
    ],
)
def test_invalid_labels_are_refused(label, options, message):
    with pytest.raises(InputError, match=message):
        read_column(label, **options)


def test_invalid_column_names_are_refused():
    with pytest.raises(InputError, match="`nodes`"):
        read_label_set(Table(pl.Series("id", ["a"])), "label")
    with pytest.raises(InputError, match="both name"):
        read_label_set(build_table(label=["train", "test"]), "label", "LABEL")


def test_input_labels_come_from_train_rows_while_table_has_split():
    codec = read_column(["a", "b", "?"], missing=["?"]).codec
    label, split = ["b", "a", "a", "zebra", "?"], ["train", "test", "new", "train", "train"]
    rows, y, notes = read_input_labels(build_table(label=label, Split=split), codec, "split")
    assert (rows.tolist(), y.tolist()) == ([0], [1, -1, -1, -1, -1])
    assert notes == ("Labels that the model does not know were ignored: 'zebra'.",)
    assert read_input_labels(build_table(label=label), codec, "split")[0].tolist() == [0, 1, 2]


def test_input_labels_are_empty_without_the_column():
    rows, y, notes = read_input_labels(build_table(x=[1, 2]), read_column(["a", "b"]).codec, None)
    assert (rows.tolist(), y.tolist()) == ([], [-1, -1])
    assert "no column 'label'" in notes[0]


@pytest.mark.parametrize(
    ("name", "kind", "class_count"),
    [("cora", "classes", 7), ("blogcatalog", "multilabel", 39), ("wiki_traffic", "number", 0)],
)
def test_real_tables(real_data, name, kind, class_count):
    directory = real_data / "tables" / name
    graph = read_graph(directory / "edges.csv", nodes=directory / "nodes.csv")
    result = read_label_set(graph.node_table, "label", "split")
    assert (result.codec.kind, len(result.codec.classes)) == (kind, class_count)
    split = pl.read_csv(directory / "nodes.csv")["split"]
    assert result.test.tolist() == (split == "test").arg_true().to_list()


def test_few_distinct_examples_are_reported():
    label, groups = ["a", "b", "c"] * 12, np.arange(36) % 3
    assert "of 3 distinct nodes" in read_column(label, groups=groups).notes[-1]
    with pytest.raises(InputError, match="`folds=2`, a fold would test a class"):
        read_column(label, groups=groups, folds=2)
