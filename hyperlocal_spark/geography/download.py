"""The Census Bureau's TIGER/Line block groups, fetched once into the user's cache."""

import hashlib
import zipfile
from collections.abc import Iterable
from pathlib import Path

import pooch
import requests

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.geography.geoids import STATES
from hyperlocal_spark.runtime.jars import cache_folder
from hyperlocal_spark.runtime.progress import log

BUREAU = "https://www2.census.gov/geo/tiger"
ISLAND_AREAS = ("AS", "GU", "MP", "VI")  # Fetched only by name.
RETRIES = 3
TIMEOUT_S = 60


def download_block_groups(year: int, states: Iterable[str] = (), base_url: str = BUREAU) -> list[Path]:
    """A zip for each state, given by postal or FIPS code. With none given: all the states, DC and Puerto Rico."""
    codes = sorted({_fips(state) for state in states or (state for state in STATES if state not in ISLAND_AREAS)})
    names = [_published_name(year, code) for code in codes]
    base_url = base_url.rstrip("/") + "/"
    folder = cache_folder() / "census" / hashlib.sha256(base_url.encode()).hexdigest()[:8]
    # The Bureau publishes no digests, so each zip is checked against its own checksums.
    cache = pooch.create(folder, base_url, registry=dict.fromkeys(names), retry_if_failed=RETRIES)
    pooch.get_logger().setLevel("WARNING")
    for number, name in enumerate(names, 1):
        log.info("%s (%d of %d)%s", Path(name).name, number, len(names), ": cached" * (folder / name).exists())
        try:
            cache.fetch(name, downloader=_download_zip)
        except (OSError, ValueError) as error:
            cause = type(error).__name__ if isinstance(error, requests.RequestException) else error
            raise InputError(
                f"Could not download {name} ({cause}). Run again, which keeps the files already fetched, "
                "or fetch the zips another way and use `boundaries load`."
            ) from None
    return [folder / name for name in names]


def _fips(state: str) -> str:
    code = STATES.get(state.upper(), state.zfill(2))
    if code not in STATES.values():
        raise InputError(f"{state!r} is not a state. Give postal or FIPS codes, as in --states DC,MD,51.")
    return code


def _published_name(year: int, state: str) -> str:
    if year in (2000, 2010):
        return f"TIGER2010/BG/{year}/tl_2010_{state}_bg{year % 100:02}.zip"
    if not 2010 < year < 2100:
        raise InputError(f"There are no block groups to download for {year}. Give 2000, or a year from 2010 on.")
    return f"TIGER{year}/BG/tl_{year}_{state}_bg.zip"


def _download_zip(url: str, path: str, cache: pooch.Pooch) -> None:
    """Pooch tries again after a ValueError or a failed request, and caches nothing that raised."""
    try:
        pooch.HTTPDownloader(timeout=TIMEOUT_S, chunk_size=1 << 20)(url, path, cache)
    except requests.HTTPError as error:
        if error.response is not None and error.response.status_code == 404:
            raise InputError(f"The server has no {url.rpartition('/')[2]}. Check --year and --states.") from None
        raise
    try:
        with zipfile.ZipFile(path) as archive:
            whole = archive.testzip() is None
    except zipfile.BadZipFile:
        whole = False
    if not whole:
        raise ValueError("the server sent something other than a whole zip")
