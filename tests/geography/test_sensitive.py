import pickle

import numpy as np
import pytest
import shapely
from shapely import box

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.sensitive import index_places, read_places


def load_sensitive_places(path):
    return index_places(read_places(path))


def test_a_place_covers_its_inside_and_its_edge(save):
    places = pickle.loads(pickle.dumps(load_sensitive_places(save("a.geojson", [box(-77.01, 38.9, -77, 38.91)]))))
    lat, lon = [38.905, 38.9, 38.8999, np.nan, 38.905], [-77.005, -77, -77, -77.005, np.inf]
    assert places.covers(lat, lon).tolist() == [True, True, False, False, False]
    assert places.covers([], []).tolist() == []


def test_places_of_every_size_agree_with_geos(save):
    rng = np.random.default_rng(1)
    centres, radii = rng.uniform((-170, -20), (170, 60), (300, 2)), 10 ** rng.uniform(-4, 0.9, 300)
    shapes = shapely.buffer(shapely.points(centres), radii)
    lon, lat = rng.normal(centres, radii[:, None], (50, 300, 2)).reshape(-1, 2).T
    covered = load_sensitive_places(save("a.parquet", shapes)).covers(lat, lon)
    assert (covered == shapely.intersects_xy(shapely.union_all(shapes), lon, lat)).all()
    assert 0.2 < covered.mean() < 0.8


@pytest.mark.parametrize("shape", [shapely.Point(1, 1), shapely.LineString([(0, 0), (1, 1)]), None])
def test_a_place_that_could_cover_nothing_is_refused(save, shape):
    with pytest.raises(InputError, match="1 of the sensitive places"):
        load_sensitive_places(save("a.geojson", [box(0, 0, 1, 1), shape]))
