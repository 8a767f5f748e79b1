import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperlocal_spark.inference.robust.context import Context
from hyperlocal_spark.inference.robust.links import link_visits
from hyperlocal_spark.inference.robust.model import Model
from hyperlocal_spark.inference.robust.study import STUDY, Study, study
from hyperlocal_spark.settings import Settings
from tests.bids import DAY, inside
from tests.inference.days import seen, visits_of

SIGHTING = st.tuples(
    st.sampled_from([None, *"abcd"]), st.integers(0, 3), st.integers(0, 8), st.none() | st.integers(0, 2), st.booleans()
)


def shipped(sightings):
    rows = (
        seen(device, ip, step * 10, None if place is None else inside(place, place), cellular=cellular and ip < 2)
        for device, ip, step, place, cellular in sightings
    )
    context = Context(DAY, Settings(), Model(), probe_share=1)
    studied = study(context, visits_of(*rows).drop("real"))
    tables = [shape.conform(rows) for shape, rows in zip(STUDY, studied, strict=True)]
    return [rows.sort(pl.all()).rows() for rows in [*tables, *link_visits(Study(*tables).sightings, min_iat_s=1)]]


@settings(max_examples=15)
@given(st.lists(SIGHTING, min_size=10, max_size=40), st.randoms())
def test_evidence_ballots_and_links_do_not_depend_on_the_order_of_requests(sightings, chance):
    assert shipped(sightings) == shipped(chance.sample(sightings, len(sightings)))
