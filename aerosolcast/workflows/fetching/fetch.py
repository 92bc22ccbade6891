"""`fetch`: validates the options, locks the output, and runs the update for the service."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import xarray as xr

from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.messages import Option
from aerosolcast.cube.ingestion import STORE_SUFFIXES
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind
from aerosolcast.destinations.locking import acquire_write_lock
from aerosolcast.sources.catalog import Product, find_product, load_products
from aerosolcast.sources.services.http_client import MAX_CONNECTIONS, HttpClient
from aerosolcast.workflows.fetching.fetch_options import FetchOptions
from aerosolcast.workflows.fetching.grid_update import update_grid_cube
from aerosolcast.workflows.fetching.guide_update import update_guide_store
from aerosolcast.workflows.fetching.station_update import update_station_cube

_MAX_TIMEOUT_SECONDS = 3600


class _Service(NamedTuple):
    """How the products of one data service are fetched. `default_timeout` is in seconds."""

    update: Callable[[FetchOptions, HttpClient], xr.Dataset]
    output_kind: OutputKind = OutputKind.CUBE
    max_connections: int = MAX_CONNECTIONS
    default_timeout: float = 15


_SERVICES = {
    "gibs": _Service(update_grid_cube),
    "earthdata": _Service(update_grid_cube),
    # AERONET limits the request rate, and computes each response on demand.
    "aeronet": _Service(update_station_cube, max_connections=1, default_timeout=120),
    "gefs": _Service(update_guide_store, output_kind=OutputKind.GUIDE),
}


def fetch(
    product: PathLike,
    path: PathLike,
    *,
    start: Any = None,
    end: Any = None,
    grid: str | Sequence[int] | None = None,
    bbox: str | Sequence[float] | None = None,
    cadence: str | None = None,
    site: str | Sequence[str] | None = None,
    server: str | None = None,
    timeout: float | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> xr.Dataset:
    """Download the data that the cube or guide store at `path` lacks, and store them there.

    Args:
        product: A catalog name such as "gibs-noaa20", "aeronet" or "gefs-aerosols", or a YAML file.
        path: The `.nc` or `.zarr` store to create or update.
        start: The first whole or partial date. By default it is the cube's first day, or for a
            guide 30 days back.
        end: The last whole or partial date, inclusive. By default it is the latest available, and
            a stalled feed is an error.
        grid: As for `open_cube`. By default it is the stored cube's.
        bbox: As for `open_cube`. By default it is the stored cube's. For AERONET it selects every
            site in the box.
        cadence: As for `open_cube`. By default it is the stored cube's, or 8-day for a new grid.
        site: One or several names of AERONET sites.
        server: The URL of another GIBS, AERONET or GEFS server.
        timeout: The seconds to wait for data from the server: by default 15, or 120 for AERONET.
        skip_bad: Skip a day whose download keeps failing. The next run requests it again.
        overwrite: Replace a file that is not a cube or, for a guide, a guide store.

    Returns:
        The whole stored dataset. `encoding["fetched"]` holds the number of dates or runs added and
        the bytes downloaded. `encoding["revised"]` counts the other periods that changed.

    >>> cube = aerosolcast.fetch("gibs-noaa20", "aot.zarr", start="2023", cadence="daily")
    >>> sites = aerosolcast.fetch("aeronet", "sites.nc", site=["Tucson", "GSFC"])
    """
    catalog_product = _find_fetchable_product(product)
    assert catalog_product.fetch
    service = _SERVICES[catalog_product.fetch.service]
    if timeout is None:
        timeout = service.default_timeout
    if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
        raise InputError(
            t"{Option('timeout', timeout)} is out of range.",
            remedy=f"Give a number of seconds above 0 and up to {_MAX_TIMEOUT_SECONDS}.",
        )
    destination = Destination(path, service.output_kind, overwrite=overwrite)
    destination.check_suffix(STORE_SUFFIXES)
    options = FetchOptions(
        product=catalog_product,
        destination=destination,
        start=start,
        end=end,
        grid=grid,
        bbox=bbox,
        cadence=cadence,
        site=site,
        server=server,
        skip_bad=skip_bad,
    )
    with acquire_write_lock(destination), HttpClient(timeout, service.max_connections) as client:
        destination.check()
        # A cube that another program holds open looks foreign, and `overwrite` must not replace it.
        destination.check_readable()
        return service.update(options, client)


def _find_fetchable_product(name: PathLike) -> Product:
    """Return the product called `name`.

    Raises:
        InputError: If it cannot be fetched. The remedy says where else to get such data.
    """
    is_neo = str(name).lower() == "neo"
    product = find_product("neo-terra-8day" if is_neo else name)
    if _is_fetchable(product):
        return product

    settings = product.fetch
    if settings and settings.service == "closed":
        raise InputError(
            "NEO closed in September 2026, so its files can be read but no longer fetched.",
            path=name,
            remedy=f"The replacement is {settings.replacement}, from the same satellite: "
            f"`aerosolcast fetch {settings.replacement} -o aot.zarr`. For operational use fetch "
            "gibs-noaa20, and extend an old record with `aerosolcast join`.",
        )
    alternatives = ", ".join(
        alternative.name for alternative in load_products().values() if _is_fetchable(alternative)
    )
    if settings:
        remedy = (
            f"Download it from {settings.server} and read the files, "
            f"or fetch one of: {alternatives}."
        )
    else:
        remedy = f"Fetch one of: {alternatives}."
    raise InputError(f"{name} cannot be fetched.", remedy=remedy)


def _is_fetchable(product: Product) -> bool:
    return product.fetch is not None and product.fetch.service in _SERVICES
