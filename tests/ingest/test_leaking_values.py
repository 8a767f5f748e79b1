from datetime import date
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.ingest.formats.leaks import ADDRESSES, COORDINATES, IDS, leaking

NESTINGS = [
    lambda value: pl.Series([None, "fine", value]),
    lambda value: pl.Series([[], ["fine", value]]),
    lambda value: pl.Series([{"a": [{"b": value}]}]),
    lambda value: pl.Series(pa.array([[("a", value)]], pa.map_(pa.string(), pa.string()))),
    lambda value: pl.Series([f'{{"a":"{value}"}}']),
    lambda value: pl.Series([f"https://example.com/?a={value}&b=1".encode()]),
]
public_v6 = st.ip_addresses(network="2000::/3")
secrets = st.one_of(
    st.tuples(st.one_of(st.ip_addresses(v=4), public_v6).map(str), st.just(ADDRESSES)),
    st.tuples(st.uuids().flatmap(lambda one: st.sampled_from([str(one), one.hex.upper()])), st.just(IDS)),
    st.tuples(st.floats(-179, -64).map("40.5123,{:.4f}".format), st.just(COORDINATES)),
)


@given(secrets, st.sampled_from(NESTINGS))
def test_one_value_is_found_at_any_depth(secret, nest):
    value, what = secret
    assert leaking(nest(value)) == what


@pytest.mark.parametrize(
    ("values", "what"),
    [
        ([40.51234, 40.61234], COORDINATES),
        ([0.5, -74.2512], COORDINATES),
        ([{"buyeruid": "abc"}], IDS),
        (pa.array([[("idfv", "abc")]], pa.map_(pa.string(), pa.string())), IDS),
        (['{"geo":{"lat":40.5}}'], COORDINATES),
        ([bytes([81, 2, 69, 160])], ADDRESSES),
        (["81.2.69.160:443"], ADDRESSES),
        ([0.25, 1.5, 18.3456], None),
        ([Decimal("20.500")], None),
        (
            ["Mozilla/5.0 (iPhone; CPU iPhone OS 18_1) Chrome/140.0.0.0 Safari/537.36", "com.example.app", "18.1.2"],
            None,
        ),
        (["2026-10-01T12:00:00.123-04:00", "DBABLA~CAAAAAAAAQA.QA", "320x50"], None),
        *(([value], None) for value in (None, True, 7, date(2026, 1, 2), [], b"\0\xff", {"w": 1})),
    ],
    ids=lambda case: str(case)[:30],
)
def test_a_column_is_told_by_its_values_and_keys(values, what):
    assert leaking(pl.Series(values)) == what
