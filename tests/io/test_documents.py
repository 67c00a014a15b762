import numpy as np
import pandas as pd
import polars as pl
import pytest

from gcnkit import InputError, TextClassifier
from gcnkit.io.documents import read_documents

TEXTS = ["one, two; three", 'she said "no"\nand left', "# 12 is not a comment", "股票 上涨"]
TABLE = pl.DataFrame({"body": TEXTS, "topic": ["a", "b", None, "a"]})


@pytest.mark.parametrize("columns", [["body"], ["body", "topic"], ["topic", "body"]])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_texts_round_trip_in_each_dialect(tmp_path, separator, columns):
    text = TABLE.select(columns).write_csv(separator=separator, line_terminator="\r\n")
    (tmp_path / "d.csv").write_bytes(text.encode("utf-8-sig"))
    documents = read_documents(tmp_path / "d.csv", "Body")
    assert documents.nodes.to_series(columns.index("body")).to_list() == TEXTS
    assert documents.ids.to_list() == ["0", "1", "2", "3"]


@pytest.mark.parametrize("columns", [["body"], ["body", "topic"]])
def test_title_and_empty_rows_are_skipped(tmp_path, columns):
    text = TABLE.select(columns).write_csv()
    (tmp_path / "d.csv").write_text(f"Tickets of May\n\n{text}\n\n", encoding="utf-8")
    assert read_documents(tmp_path / "d.csv", "body").nodes["body"].to_list() == TEXTS


def test_workbook_parquet_and_jsonl_are_read(tmp_path):
    TABLE.write_excel(tmp_path / "d.xlsx")
    TABLE.write_parquet(tmp_path / "d.parquet")
    TABLE.write_ndjson(tmp_path / "d.jsonl")
    for name in ("d.xlsx", "d.parquet", "d.jsonl"):
        assert read_documents(tmp_path / name, "body").nodes.equals(TABLE)


def test_one_column_keeps_empty_documents_and_bare_commas(tmp_path):
    (tmp_path / "d.csv").write_text('text\nwell, then\n""\n"a "quote" first\nlast\n')
    with pytest.raises(InputError, match="line 4"):
        read_documents(tmp_path / "d.csv")
    (tmp_path / "d.csv").write_text('text\nwell, then\n""\nlast\n')
    assert read_documents(tmp_path / "d.csv").nodes["text"].to_list() == ["well, then", "", "last"]


def test_documents_are_not_skipped_as_comments_or_units(tmp_path):
    (tmp_path / "d.tsv").write_text("text\tlabel\n[deleted]\t\nfine\ta\n# 1 seller\tb\n")
    texts = read_documents(tmp_path / "d.tsv").nodes["text"]
    assert texts.to_list() == ["[deleted]", "fine", "# 1 seller"]


def test_lines_without_header_require_header_option(tmp_path):
    (tmp_path / "d.txt").write_text("refund my card\nlocked, out\n")
    with pytest.raises(InputError, match="a line with just text above"):
        read_documents(tmp_path / "d.txt")
    texts = read_documents(tmp_path / "d.txt", header="none").nodes["text"]
    assert texts.to_list() == ["refund my card", "locked, out"]


@pytest.mark.parametrize("name", ["d.txt", "d.tsv"])
@pytest.mark.parametrize("line", ["{text}\t{label}\n", "{label}\t{text}\n"])
def test_text_and_label_without_header_are_inferred(tmp_path, name, line):
    columns = {
        "text": ["球队赢得比赛", "a goal, late", "shares fell", "rates"],
        "label": list("aabb"),
    }
    lines = (line.format(**row) for row in pl.DataFrame(columns).to_dicts())
    (tmp_path / name).write_text("".join(lines), encoding="utf-8")
    assert read_documents(tmp_path / name).nodes.to_dict(as_series=False) == columns


def test_header_with_other_names_is_not_a_document(tmp_path):
    (tmp_path / "d.csv").write_text("body,y\n" + "".join(f"story {n},{n % 2}\n" for n in range(9)))
    with pytest.raises(InputError, match=r"no column 'text'.*'body'"):
        read_documents(tmp_path / "d.csv")


def test_unpaired_quote_does_not_merge_lines(tmp_path):
    lines = ['"Never again', "loved it", 'the screen is 12"']
    (tmp_path / "d.tsv").write_text("text\tlabel\n" + "".join(f"{line}\ta\n" for line in lines))
    assert read_documents(tmp_path / "d.tsv").nodes["text"].to_list() == lines
    (tmp_path / "d.txt").write_text("\n".join(["text", *lines]))
    with pytest.raises(InputError, match="line 2: a quote opens here and closes at line 4"):
        read_documents(tmp_path / "d.txt")
    (tmp_path / "d.txt").write_text("\n".join(["text", *lines[:2]]))
    assert read_documents(tmp_path / "d.txt").nodes["text"].to_list() == lines[:2]


def test_label_errors_name_documents():
    table = read_documents({"text": ["a", "b"], "y": ["x", "x"], "part": ["train", "tset"]})
    with pytest.raises(InputError, match="The labelled documents all"):
        TextClassifier().fit(table, label="y")
    with pytest.raises(InputError, match=r"row 1 \(document '1'\)"):
        TextClassifier().fit(table, label="y", split="part")


def test_empty_first_document_keeps_its_row(tmp_path):
    (tmp_path / "d.csv").write_text("text,label\n,1\nsome words,0\nmore words,1\n")
    assert read_documents(tmp_path / "d.csv").nodes["label"].to_list() == ["1", "0", "1"]


@pytest.mark.parametrize("make_container", [list, tuple, np.array, pl.Series, pd.Series])
def test_texts_are_read_from_containers(make_container):
    assert read_documents(make_container(TEXTS), "body").nodes["body"].to_list() == TEXTS


def test_ids_come_from_a_column_or_a_unique_index():
    def read_ids(table, **options):
        return read_documents(table, **options).ids.to_list()

    assert read_ids({"ID": ["007", "7"], "text": ["a", "b"]}) == ["007", "7"]
    assert read_ids({"key": ["x", "y"], "text": ["a", "b"]}, id="key") == ["x", "y"]
    assert read_ids(pd.DataFrame({"text": ["a", "b"]}, index=[9, 4])) == ["9", "4"]
    assert read_ids(pd.DataFrame({"text": ["a", "b"]}, index=[9, 9])) == ["0", "1"]
    assert read_ids({"text": ["a", "b"], "year": [1, 2]}, where="year=2") == ["1"]
    assert read_ids({"id": [1, 1], "text": ["a", "b"]}, ignore="id") == ["0", "1"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"texts": ["a"]}, {}, "`text`: there is no column 'text'.*'texts'"),
        ({"id": [1, 1], "text": ["a", "b"]}, {}, "The id '1' is at"),
        ({"text": ["a"]}, {"id": "text"}, "`id` and `text`"),
        ({"text": ["a"]}, {"weight": "w"}, "`weight` does not apply"),
        (["a", "b"], {"text": ["x", "y"]}, "name of a column"),
    ],
)
def test_invalid_input_is_rejected(table, options, message):
    with pytest.raises(InputError, match=message):
        read_documents(table, **options)
