from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcnkit import InputError
from gcnkit.parsing.dates import parse_dates

DATES = [date(2021, 3, 4), date(1999, 12, 25), None, date(2024, 9, 1)]


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y年%m月%d日", "%d/%m/%Y", "%m/%d/%Y", "%m-%d-%y", "%d.%m.%Y"),
        *("%d.%m.%y", "%d %B %Y", "%d-%b-%y", "%b %d, %Y", "%A, %B %d, %Y", "%d%b%Y"),
        *("%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM", "%Y-%m-%d 02:00:00.000+02:00"),
    ],
)
def test_common_formats_match_typed_dates(encode_column, date_format):
    cells = [day.strftime(date_format) if day else "NA" for day in DATES]
    encoder, features = encode_column(cells)
    assert encoder.describe_columns() == {"x": "date"}
    np.testing.assert_array_equal(features, encode_column(DATES)[1])
    np.testing.assert_array_equal(features, encode_column(cells, DATES)[1])


@given(st.lists(st.datetimes(datetime(1600, 1, 1), datetime(2200, 1, 1)), min_size=1))
def test_timestamps_match_datetime(moments):
    expected = [(moment - datetime(1970, 1, 1)) / timedelta(days=1) for moment in moments]
    for cells in (moments, [moment.isoformat() for moment in moments]):
        np.testing.assert_allclose(
            parse_dates(pl.Series(cells), None).days, expected, rtol=0, atol=1e-8
        )


def test_month_parses_as_first_day():
    days = parse_dates(pl.Series(["1970-02", "Feb 1970", "2/1970", "1970年2月"]), None).days
    assert days.tolist() == [31] * 4


def test_weekday_features_are_periodic(encode_column):
    encoder, features = encode_column(["2024-01-01", "2024-01-08", "2024-01-04"])
    week = features[:, ["week" in name for name in encoder.feature_names]]
    np.testing.assert_allclose(week[0], week[1], atol=1e-6)
    assert np.linalg.norm(week[0] - week[2]) == pytest.approx(2 * np.sin(3 * np.pi / 7))
    assert not any("time of day" in name for name in encoder.feature_names)


@pytest.mark.parametrize(
    "cells", [["03/04/2021", "05/06/2021"], ["03/04/2021", "13/04/2021", "04/13/2021"]]
)
def test_ambiguous_day_month_order_is_rejected(encode_column, cells):
    with pytest.raises(InputError, match=r"'03/04/2021'.*date_format.*year-month-day"):
        encode_column(cells)


def test_fitted_order_applies_at_transform(encode_column):
    encoder, features = encode_column(["03/04/2021", "25/04/2021"], ["03/04/2021"])
    assert "day first" in encoder.notes[-1]
    np.testing.assert_array_equal(features, encode_column(["2021-04-03", "2021-04-25"])[1][:1])


def test_transform_accepts_missing_and_rejects_invalid_dates(encode_column):
    assert encode_column(DATES, [None])[1].tolist() == [[0, 0, 0, 0, 0, 1]]
    with pytest.raises(InputError, match="'2021-02-30', which is not a date"):
        encode_column(DATES, ["2021-02-30"])


@pytest.mark.parametrize("separator", ["/", "-", "."])
def test_ambiguous_year_position_is_rejected(encode_column, separator):
    cells = [cell.replace("/", separator) for cell in ("23/12/25", "24/03/31", "24/04/01")]
    with pytest.raises(InputError, match=r"day or the year comes first.*`date_format="):
        encode_column(cells)


def test_dotted_dates_default_to_day_first(encode_column):
    cells, iso_cells = ["25.12.23", "31.03.24"], ["2023-12-25", "2024-03-31"]
    np.testing.assert_array_equal(encode_column(cells)[1], encode_column(iso_cells)[1])


def test_time_feature_is_clipped_to_fitted_range(encode_column):
    features = encode_column(["2020-01-01", "2021-01-01"], ["1990-01-01", "2030-01-01"])[1]
    assert features[:, 0].tolist() == [-1, 1]
