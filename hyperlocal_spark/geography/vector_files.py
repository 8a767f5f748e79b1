"""Shapefiles, GeoJSON, GeoPackage and GeoParquet, read into attributes and shapes in longitude and latitude."""

import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from numpy.typing import NDArray
from pyarrow.fs import FileSelector, FileType, LocalFileSystem, copy_files
lazy import pyogrio
lazy from pyogrio.errors import DataLayerError, DataSourceError
lazy from pyproj import CRS, Transformer
lazy from pyproj.exceptions import ProjError

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime.scratch import scratch_folder
from hyperlocal_spark.runtime.storage import locate

Shapes = NDArray[np.object_]

PARQUET = (".parquet", ".geoparquet")
LAYERS = (".shp", ".geojson", ".json", ".gpkg")
SIDECARS = (".dbf", ".prj", ".shx", ".cpg")
FORMATS = "a shapefile (zipped or not), GeoJSON, GeoPackage or GeoParquet"


@dataclass(frozen=True)
class Layer:
    name: str  # The file, as messages call it.
    title: str  # The layer's own name, which outlives a renamed zip.
    attributes: pa.Table
    shapes: Shapes


@contextmanager
def local_files(paths: Iterable[str | Path], also: tuple[str, ...] = ()) -> Iterator[list[Path]]:
    """The vector files at these paths or URIs, and in these folders, where the suffixes `also` count too.

    Remote ones are copied for the while.
    """
    with scratch_folder() as scratch:
        found = [_files_at(_fetched(path, scratch / str(number)), also) for number, path in enumerate(paths)]
        yield list(dict.fromkeys(file for files in found for file in files))


def with_sidecars(file: Path) -> list[Path]:
    """Every file whose bytes decide what `file` holds."""
    if file.suffix.lower() != ".shp":
        return [file]
    return [file, *sorted(other for other in file.parent.iterdir() if _is_sidecar(other, file))]


def read_layers(file: Path) -> list[Layer]:
    unreadable = (OSError, ValueError, zipfile.BadZipFile, shapely.errors.ShapelyError, pa.ArrowException)
    try:
        if file.suffix.lower() in PARQUET:
            return [_read_geoparquet(file)]
        return [layer for source in _gdal_sources(file) for layer in _read_with_gdal(source, file.name)]
    except (*unreadable, DataLayerError, DataSourceError, ProjError) as error:
        cause = str(error).split(";")[0].rstrip(".")
        raise InputError(f"Cannot read {file.name}: {cause}. Give a whole copy of {FORMATS}.") from None


def _fetched(location: str | Path, scratch: Path) -> Path:
    try:
        files, path = locate(location)
        kind = files.get_file_info(path).type
        if kind == FileType.NotFound:
            raise InputError(f"There is nothing at {location}. Give the path of {FORMATS}.")
        if isinstance(files, LocalFileSystem):
            return Path(path)
        remote = PurePosixPath(path)
        if kind == FileType.Directory:
            wanted = [file.path for file in files.get_file_info(FileSelector(path, recursive=True)) if file.is_file]
        elif remote.suffix.lower() == ".shp":
            beside = files.get_file_info(FileSelector(str(remote.parent)))
            wanted = [path, *(file.path for file in beside if _is_sidecar(PurePosixPath(file.path), remote))]
        else:
            wanted = [path]
        for name in wanted:
            copy = scratch / PurePosixPath(name).relative_to(remote.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy_files(name, str(copy), source_filesystem=files)
        return scratch / remote.name
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot reach {location}: {error}. Check the path and your access to it.") from None


def _is_sidecar(other: Path | PurePosixPath, shapefile: Path | PurePosixPath) -> bool:
    return other.stem == shapefile.stem and other.suffix.lower() in SIDECARS


def _is_data(name: Path | PurePosixPath, suffixes: tuple[str, ...]) -> bool:
    """Hidden names are not data: macOS adds them to zips, and Spark to folders."""
    return name.suffix.lower() in suffixes and not any(part.startswith((".", "_")) for part in name.parts)


def _files_at(path: Path, also: tuple[str, ...]) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in path.rglob("*") if _is_data(file.relative_to(path), (".zip", *LAYERS, *PARQUET, *also))]
    if not files:
        raise InputError(f"The folder {path.name} holds no shapes. Give {FORMATS}.")
    return sorted(filter(Path.is_file, files))


def _gdal_sources(file: Path) -> list[str]:
    if file.suffix.lower() != ".zip":
        return [str(file)]
    with zipfile.ZipFile(file) as archive:
        members = [name for name in archive.namelist() if _is_data(PurePosixPath(name), LAYERS)]
    if not members:
        raise InputError(f"{file.name} holds no shapefile. Unzip it, and give the files inside.")
    return [f"/vsizip/{file}/{member}" for member in members]


def _read_with_gdal(source: str, name: str) -> Iterator[Layer]:
    for title, kind in pyogrio.list_layers(source):
        if kind is None:
            raise InputError(f"{name} is a table without shapes. Give {FORMATS}.")
        about, table = pyogrio.read_arrow(source, layer=title)
        layer = _layer(name, title, table, about["geometry_name"] or "wkb_geometry", about["crs"])
        if source.lower().endswith(".shp") and len(table) and layer.shapes[-1] is None:
            raise ValueError("its last shapes are missing")  # GDAL reads past the end of a cut file in silence.
        yield layer


def _read_geoparquet(file: Path) -> Layer:
    table = pq.ParquetFile(file).read()
    geo = json.loads((table.schema.metadata or {}).get(b"geo", "{}"))
    column = geo.get("primary_column", "geometry")
    about = geo.get("columns", {}).get(column, {})
    if column not in table.column_names or about.get("encoding", "WKB") != "WKB":
        raise InputError(f"{file.name} has no column of WKB shapes. Save it as GeoParquet with the WKB encoding.")
    return _layer(file.name, file.stem, table, column, about.get("crs"))


def _layer(name: str, title: str, table: pa.Table, column: str, crs: Any) -> Layer:
    slices = (table[column].slice(start, 10_000).to_numpy() for start in range(0, len(table) + 1, 10_000))
    shapes = np.concatenate([shapely.from_wkb(wkb, on_invalid="fix") for wkb in slices])
    shapes = _in_degrees(shapely.force_2d(shapes) if shapely.has_z(shapes).any() else shapes, crs)
    if (np.abs(shapely.bounds(shapes)) > (360, 90, 360, 90)).any():
        raise InputError(
            f"The coordinates of {name} are not longitudes and latitudes, and it does not say rightly what they are. "
            "Save it with its coordinate system, which a shapefile keeps in its .prj file."
        )
    return Layer(name, title, table.drop_columns(column), shapes)


def _in_degrees(shapes: Shapes, crs: Any) -> Shapes:
    if crs is None:
        return shapes
    declared = CRS.from_user_input(crs)
    # NAD83 is within two metres of GPS. Shifting it would depend on which grids the machine has.
    if declared.to_epsg() in (4269, 4326) or declared.equals("OGC:CRS84"):
        return shapes
    to_degrees = Transformer.from_crs(declared, "OGC:CRS84", always_xy=True)
    return shapely.transform(shapes, to_degrees.transform, interleaved=False)
