import numpy as np
import shapely


def star(rng, centre, size, vertices):
    angles = np.sort(rng.uniform(0, 2 * np.pi, vertices))
    ring = centre + size * rng.uniform(0.2, 1, (vertices, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return shapely.make_valid(shapely.Polygon(ring), method="structure")
