"""Read numeric GeoTIFFs: choose and date the AOT bands, and join Earth Engine's tiles."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from rasterio.enums import ColorInterp

from aerosolcast.core.calendar import Cadence, DateArray
from aerosolcast.core.errors import InputError
from aerosolcast.sources.catalog import Product, identify_product
from aerosolcast.sources.readers.dates import (
    DateMatch,
    assign_timestamps,
    find_date,
    find_file_date,
)
from aerosolcast.sources.readers.georeferencing import (
    Georeference,
    georeference_by_convention,
    georeference_from_transform,
)
from aerosolcast.sources.readers.packing import Packing, ZeroPolicy
from aerosolcast.sources.readers.quantities import (
    build_stack_attrs,
    choose_variable,
    describe_other_quantity,
    find_quantity_in_file_name,
    make_unidentified_error,
    mentions_aot,
    reject_other_quantity,
)
from aerosolcast.sources.readers.raster_bands import BandReader, Tile, has_mask, open_raster
from aerosolcast.sources.stack import ReadOptions, Stack, attribute_errors_to, check_size

# A counter before or after a band's name, as in `0_AOD` and `AOD_1`.
_BAND_COUNTER_PATTERN = re.compile(r"^[\dX_]+(?![a-z])|^\d+_|[_ ]\d{1,2}$")
_DEFAULT_BAND_NAME_PATTERN = re.compile(r"(?i)^b(and)?[_ ]?\d*$")
_TILE_ALIGNMENT_TOLERANCE = 1e-3  # In pixels.


class _Mosaic(NamedTuple):
    """The tiles of one export, and the shape and affine transform of their bounding box."""

    tiles: list[Tile]
    shape: tuple[int, int]
    transform: Affine


class _Window(NamedTuple):
    """A tile's edges in pixels, from the first tile's top left corner."""

    top: int
    left: int
    bottom: int
    right: int


def scan_geotiff(
    paths: Sequence[Path], raster: Any, product: Product | None, options: ReadOptions
) -> Stack:
    """Return the stack of a numeric GeoTIFF.

    Args:
        paths: One file, or the tiles of one export.
        raster: The first of `paths`, opened.
        product: The product that the user or the file's name gives, if any.
        options: What the user specifies about the file.
    """
    path = paths[0]
    band_dates = [find_date(description or "") for description in raster.descriptions]
    indices_by_group = _group_bands_by_name(raster, band_dates)
    attrs_by_group = _read_group_attrs(raster, indices_by_group)
    group, variable = _choose_band_group(attrs_by_group, path.name, product or Product(), options)
    band_indices = indices_by_group[group]
    attrs = attrs_by_group[group]
    product = _resolve_product(product, path.name, variable, attrs, options)

    frame_dates = [band_dates[index] for index in band_indices]
    timestamps, cadence = _determine_timestamps(frame_dates, path.name, attrs, product, options)
    mosaic = _arrange_tiles(paths, raster, options)
    georeference: Georeference
    if mosaic.transform.is_identity:
        georeference = georeference_by_convention(*mosaic.shape, product.imagery, options)
    else:
        georeference = georeference_from_transform(*mosaic.shape, mosaic.transform, raster.crs)
    reader = BandReader.from_raster(
        raster,
        mosaic.tiles,
        mosaic.shape,
        band_numbers=[index + 1 for index in band_indices],
        packings=_build_packings(raster, band_indices, attrs, product, options, str(path)),
        georeference=georeference,
    )
    return Stack(
        name=str(path),
        product=product,
        grid=georeference.grid,
        timestamps=timestamps,
        cadence=cadence,
        reader=reader,
        attrs=build_stack_attrs(variable or "the band", attrs, raster.tags(), product),
        paths=tuple(paths),
    )


def _group_bands_by_name(raster: Any, band_dates: list[DateMatch | None]) -> dict[str, list[int]]:
    """Return the zero-based bands of each variable, whose names differ by a date or a counter."""
    indices_by_group: dict[str, list[int]] = {}
    bands = zip(raster.descriptions, band_dates, raster.colorinterp, strict=True)
    for index, (description, date, colour_interpretation) in enumerate(bands):
        if colour_interpretation is ColorInterp.alpha:
            continue
        name = date.remaining_text if date else description or ""
        name = _BAND_COUNTER_PATTERN.sub("", name)
        name = _DEFAULT_BAND_NAME_PATTERN.sub("", name)
        indices_by_group.setdefault(name, []).append(index)
    return indices_by_group


def _read_group_attrs(
    raster: Any, indices_by_group: Mapping[str, list[int]]
) -> dict[str, dict[str, str]]:
    """Return each group's attributes: the file's tags, and its first band's tags and units."""
    file_tags = raster.tags()
    units = raster.units
    attrs_by_group = {}
    for group, (first_index, *_) in indices_by_group.items():
        attrs = {**file_tags, **raster.tags(first_index + 1)}
        if units[first_index]:
            attrs["units"] = units[first_index]
        # rioxarray may list the names of all bands in `long_name`.
        if len(indices_by_group) > 1 or attrs.get("long_name", "").startswith(("(", "[")):
            attrs.pop("long_name", None)
        attrs_by_group[group] = attrs
    return attrs_by_group


def _choose_band_group(
    attrs_by_group: dict[str, dict[str, str]],
    file_name: str,
    product: Product,
    options: ReadOptions,
) -> tuple[str, str]:
    """Return the name of the group to read, and of its variable, which the file's name may give."""
    if len(attrs_by_group) > 1:
        group = choose_variable(attrs_by_group, product, options)
        return group, group
    ((group, attrs),) = attrs_by_group.items()
    variable = group
    if not mentions_aot(group):
        variable = find_quantity_in_file_name(file_name) or group
    reject_other_quantity(variable, attrs, product, options)
    return group, variable


def _resolve_product(
    product: Product | None,
    file_name: str,
    variable: str,
    attrs: Mapping[str, str],
    options: ReadOptions,
) -> Product:
    """Return the product, or raise `NotAotError` if nothing identifies the bands as AOT."""
    labels = [file_name, variable, *map(str, attrs.values())]
    is_aot = product or options.scale or options.variable or any(map(mentions_aot, labels))
    product = product or identify_product([variable], [variable], attrs) or Product()
    if not (is_aot or product.name):
        raise make_unidentified_error()
    if describe_other_quantity(variable, attrs) and not options.product:
        return product.copy_for_other_variable()
    return product


def _determine_timestamps(
    frame_dates: list[DateMatch | None],
    file_name: str,
    attrs: Mapping[str, str],
    product: Product,
    options: ReadOptions,
) -> tuple[DateArray, Cadence | None]:
    """Return the timestamps and the cadence, from the bands' names if each has a date."""
    dates = [date for date in frame_dates if date]
    if len(dates) == len(frame_dates):
        return np.array([date.timestamp for date in dates]), dates[0].cadence or product.cadence
    file_date = find_file_date(file_name, attrs)
    return assign_timestamps(len(frame_dates), file_date, product.cadence, options)


def _build_packings(
    raster: Any,
    band_indices: list[int],
    attrs: Mapping[str, str],
    product: Product,
    options: ReadOptions,
    name: str,
) -> list[Packing]:
    """Return the packing of each band. Bands with equal parameters share one object."""
    is_masked = has_mask(raster)
    cell_size = abs(raster.transform.a) if raster.dtypes[0].startswith("float") else None

    @cache
    def build_packing(scale: float, offset: float, nodata: float | None) -> Packing:
        cf_attrs = {
            "scale_factor": scale if scale != 1 else attrs.get("scale_factor"),
            "add_offset": offset or attrs.get("add_offset"),
            # NEO declares 0 as nodata, although 0 is its lowest valid AOT.
            "_FillValue": None if product.imagery and nodata == 0 else nodata,
        }
        if is_masked:
            zero_policy = ZeroPolicy.VALID
        elif nodata is None:
            zero_policy = ZeroPolicy.MISSING
        else:
            zero_policy = ZeroPolicy.MISSING_IF_ISOLATED_OR_ALL
        return Packing.from_attrs(
            cf_attrs, product, options, name=name, zero_policy=zero_policy, cell_size=cell_size
        )

    scales, offsets, nodata_values = raster.scales, raster.offsets, raster.nodatavals
    return [
        build_packing(scales[index], offsets[index], nodata_values[index]) for index in band_indices
    ]


def _arrange_tiles(paths: Sequence[Path], first_raster: Any, options: ReadOptions) -> _Mosaic:
    """Return the mosaic of `paths`, of which `first_raster` is the first, opened."""
    windows = [_Window(0, 0, first_raster.height, first_raster.width)]
    for path in paths[1:]:
        with attribute_errors_to(path.name), open_raster(path, "GTiff") as raster:
            windows.append(_locate_tile(raster, first_raster))
    top = min(window.top for window in windows)
    left = min(window.left for window in windows)
    row_count = max(window.bottom for window in windows) - top
    col_count = max(window.right for window in windows) - left
    check_size(row_count, col_count)

    covered_pixel_count = sum(
        (window.bottom - window.top) * (window.right - window.left) for window in windows
    )
    if covered_pixel_count < row_count * col_count:
        options.warn_once(
            str(paths[0]), "some of the export's tiles are missing, and are treated as gaps."
        )
    tiles = [
        Tile(path, window.top - top, window.left - left)
        for path, window in zip(paths, windows, strict=True)
    ]
    first = first_raster.transform
    x_origin = first.c + first.a * left + first.b * top
    y_origin = first.f + first.d * left + first.e * top
    transform = Affine(first.a, first.b, x_origin, first.d, first.e, y_origin)
    return _Mosaic(tiles, (row_count, col_count), transform)


def _locate_tile(raster: Any, first_raster: Any) -> _Window:
    """Return the window of `raster`, which must be `first_raster` shifted by whole pixels."""
    relative_transform = np.linalg.solve(
        np.reshape(first_raster.transform, (3, 3)), np.reshape(raster.transform, (3, 3))
    )
    left, top = relative_transform[:2, 2].round().astype(int).tolist()
    translation = [[1, 0, left], [0, 1, top], [0, 0, 1]]
    is_aligned = np.allclose(
        relative_transform, translation, rtol=0, atol=_TILE_ALIGNMENT_TOLERANCE
    )
    has_same_bands = raster.descriptions == first_raster.descriptions
    if not (is_aligned and has_same_bands and raster.crs == first_raster.crs):
        raise InputError(
            "it is a tile of another export, with other pixels or bands.", remedy="Remove it."
        )
    return _Window(top, left, top + raster.height, left + raster.width)
