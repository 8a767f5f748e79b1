import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark import parcels
from hyperlocal_spark.parcels import Shipment

ROWS = st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.none() | st.text(), st.lists(st.integers(0, 9))))


@given(ROWS, st.integers(1, 300))
def test_wrapping_loses_no_row_and_parts_no_key(rows, buckets):
    table = pl.DataFrame(rows, {"key": pl.Int64, "text": pl.String, "list": pl.List(pl.Int32)}, orient="row")
    wrapped = parcels._wrap(Shipment("rows", table, pl.col("key")), buckets)
    assert len(wrapped) == buckets
    for number in {key % buckets for key, *_ in rows}:
        assert parcels._unwrap([wrapped.slice(number, 1)])["rows"].rows() == [
            row for row in rows if row[0] % buckets == number
        ]


def test_a_step_sees_all_the_rows_of_a_key(spark):
    packed = parcels.pack_as(
        spark.range(0, 1000, numPartitions=3).selectExpr("id % 10 AS key"), "keys", pl.col("key"), 4
    )
    counted = parcels.exchange(packed, lambda tables: [Shipment("counts", tables["keys"].group_by("key").len())], 4)
    assert sorted(parcels.unpack(counted, "key long, len long").collect()) == [(key, 100) for key in range(10)]


def test_parcels_that_were_gathered_apart_meet_by_bucket(spark):
    keys = spark.range(0, 1000, numPartitions=3).selectExpr("id % 10 AS key")
    left, right = (parcels.gather(parcels.pack_as(keys, name, pl.col("key"), 4), 4) for name in ("left", "right"))
    pairs = parcels.Pending(parcels.beside(left, right), lambda tables: tables["left"].join(tables["right"], "key"))
    counted = parcels.collect_rows(pairs.then(lambda rows, _: rows.group_by("key").len()))
    assert sorted(counted.rows()) == [(key, 100 * 100) for key in range(10)]
