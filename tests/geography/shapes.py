import numpy as np
import shapely
from hypothesis import strategies as st

SITES = {
    "seed": st.integers(0, 10**6),
    "centre": st.tuples(st.sampled_from([-170, -77.25, 0, 144.8]), st.sampled_from([-14.25, 0, 38.9, 70])),
    "size": st.sampled_from([0.002, 0.1, 1]),
}


def star(rng, centre, size, vertices):
    angles = np.sort(rng.uniform(0, 2 * np.pi, vertices))
    ring = centre + size * rng.uniform(0.2, 1, (vertices, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return shapely.make_valid(shapely.Polygon(ring), method="structure")
