"""Writer of cloud-optimised GeoTIFF (COG), with a QGIS style beside each file."""

import errno
import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
import rasterio.shutil
import xarray as xr
from rasterio.errors import RasterioError

from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike, check_free_space
from aerosolcast.core.layout import ISSUE_TIME, SITE, get_grid, serialize_attrs
from aerosolcast.core.progress import logger, track_progress
from aerosolcast.cube.place_options import NO_PLACES, PlaceOptions
from aerosolcast.cube.schema import list_spatial_variables
from aerosolcast.destinations.destination import Destination
from aerosolcast.destinations.kinds import OutputKind, build_signature, get_raster_shapes
from aerosolcast.outputs.clipping import clip_to_places
from aerosolcast.outputs.colour_scales import ColourScale, choose_colour_scale
from aerosolcast.outputs.formats.qgis import build_qgis_style
from aerosolcast.outputs.formats.suffixes import GEOTIFF_SUFFIXES, check_format, reject_other_format
from aerosolcast.outputs.output_paths import build_destination
from aerosolcast.outputs.preparation import (
    format_period_labels,
    iter_frame_blocks,
    normalise_dataset,
)

_TILE_SIZE = 256  # Pixels.
_MAX_BANDS = 65535  # TIFF stores the count in 16 bits.
_GDAL_CACHE_BYTES = 64 * 2**20
_RESERVED_TAG_NAMES = ("bidx", "ns")  # `update_tags` takes tags as keywords, beside these two.


class _Band(NamedTuple):
    """One frame of one variable, with the description and tags that identify it."""

    description: str
    tags: dict[str, str]
    values: np.ndarray


def to_geotiff(
    data: xr.Dataset | xr.DataArray,
    path: PathLike,
    *,
    per_step: bool = False,
    place_options: PlaceOptions = NO_PLACES,
    overwrite: bool = False,
) -> list[Path]:
    """Write each variable's steps as bands, the mean's first, and return the GeoTIFFs' paths.

    Args:
        data: Any data on a grid.
        path: The output path.
        per_step: Whether each step gets its own file, such as NAME_2020-01.tif.
        place_options: Places to clip the raster to. Cells that none overlaps become NaN.
        overwrite: Whether to replace a file that the overwrite rule protects.
    """
    data = normalise_dataset(data)
    destination = build_destination(data, path, overwrite)
    reject_other_format(destination.path, GEOTIFF_SUFFIXES)
    if SITE in data.dims:
        check_format(destination.path.with_suffix(GEOTIFF_SUFFIXES[0]), has_sites=True)
    if footprints := place_options.locate(get_grid(data)):
        data = clip_to_places(data, footprints)
    return write_geotiff(data, destination, per_step=per_step)


def write_geotiff(data: xr.Dataset, destination: Destination, *, per_step: bool) -> list[Path]:
    """Write a normalised grid, and return the GeoTIFFs' paths.

    No file is replaced until all of them have been written.
    """
    parts = _split_by_step(data, destination) if per_step else [(destination, data)]
    for part_destination, _ in parts:
        part_destination.check()

    with ExitStack() as pending_writes:
        for part_destination, part in track_progress(parts, "Writing", len(parts)):
            style_path = _stage_style(part_destination, pending_writes)
            raster_path = pending_writes.enter_context(part_destination.write_atomically())
            scale = _write_cog(part, raster_path, part_destination)
            if style_path is not None:
                style_path.write_text(build_qgis_style(scale), encoding="utf-8")

    paths = [part_destination.path for part_destination, _ in parts]
    for path in paths:
        # GDAL caches statistics in this sidecar file, and would show those of the replaced raster.
        Path(f"{path}.aux.xml").unlink(missing_ok=True)
    return paths


def _split_by_step(
    data: xr.Dataset, destination: Destination
) -> list[tuple[Destination, xr.Dataset]]:
    """Return each step with its own destination, which is named after the step's date."""
    if "time" not in data.dims:
        return [(destination, data)]
    path = destination.path
    labels = format_period_labels(data)
    if len(set(labels)) < len(labels):
        raise InputError(
            "two steps share a date, so their files would have the same name.",
            path=path,
            remedy="Write one file.",
        )
    return [
        (destination.with_path(path.with_stem(f"{path.stem}_{label}")), data.isel(time=[step]))
        for step, label in enumerate(labels)
    ]


def _stage_style(raster_destination: Destination, pending_writes: ExitStack) -> Path | None:
    """Return the temporary path for a raster's style, or None if a user's style is to be kept."""
    destination = Destination(raster_destination.path.with_suffix(".qml"), OutputKind.STYLE)
    if destination.is_empty() or destination.has_earlier_output():
        return pending_writes.enter_context(destination.write_atomically())
    logger.info("Kept your own style in %s.", destination.path)
    return None


def _write_cog(data: xr.Dataset, temporary_path: Path, destination: Destination) -> ColourScale:
    """Write one COG to `temporary_path`, and return the colour scale of its first band.

    GDAL creates a COG only as a copy, so the bands first go to an uncompressed GeoTIFF.

    Raises:
        InputError: If the data need too many bands.
        OSError: If GDAL fails to write either file.
    """
    band_count = _count_bands(data)
    if band_count > _MAX_BANDS:
        raise InputError(
            f"a GeoTIFF holds {_MAX_BANDS} bands, and these data need {band_count}.",
            path=destination.path,
            remedy="Write one file per step, or NetCDF.",
        )
    uncompressed_path = temporary_path.with_name(f"{temporary_path.name}.plain")
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
        try:
            scale, checksum = _write_bands(data, uncompressed_path, destination.kind)
            _copy_as_cog(uncompressed_path, temporary_path, max(get_grid(data).shape), checksum)
        except RasterioError as error:
            # GDAL hides the cause, so try to provoke the operating system's own error.
            check_free_space(uncompressed_path)
            check_free_space(temporary_path)
            # The disk may have been full even so: GDAL deletes a file that it cannot finish.
            raise OSError(errno.ENOSPC, "GDAL could not finish it") from error
    uncompressed_path.unlink()
    return scale


def _count_bands(data: xr.Dataset) -> int:
    return sum(math.prod(data[name].shape[:-2]) for name in list_spatial_variables(data))


def _write_bands(data: xr.Dataset, path: Path, kind: OutputKind) -> tuple[ColourScale, int]:
    """Write an uncompressed GeoTIFF one band at a time, to limit memory.

    Returns:
        The colour scale of the first band, and the checksum of all bands.
    """
    grid = get_grid(data)
    band_count = _count_bands(data)
    profile = {
        "driver": "GTiff",
        "height": grid.rows,
        "width": grid.cols,
        "count": band_count,
        "dtype": "float32",
        "interleave": "band",
        "crs": "EPSG:4326",
        "transform": grid.transform,
        "nodata": np.nan,
    }
    signature = build_signature(kind, get_raster_shapes(band_count, *grid.shape))
    checksum = 0
    with rasterio.open(path, "w", **profile) as raster:
        raster.update_tags(**_build_file_tags(data), **signature)
        for band_number, band in enumerate(_iter_bands(data), start=1):
            raster.write(band.values, band_number)
            raster.set_band_description(band_number, band.description)
            raster.update_tags(band_number, **band.tags, **_compute_statistics_tags(band.values))
            checksum += _compute_checksum(band.values)
            if band_number == 1:
                scale = choose_colour_scale(band.tags["variable"], band.values.copy)
    return scale, checksum


def _copy_as_cog(source_path: Path, cog_path: Path, longest_side: int, checksum: int) -> None:
    """Copy a GeoTIFF as a COG, and verify the copy against `checksum`.

    GDAL can report success for a file that it could not finish, so the copy is read back.

    Raises:
        RasterioError: If the copy fails or is incomplete.
    """
    options = _build_cog_options(longest_side)
    try:
        rasterio.shutil.copy(source_path, cog_path, driver="COG", **options)
        is_complete = _is_complete(cog_path, checksum)
    except MemoryError:
        raise
    except Exception as error:  # `copy` raises GDAL's errors, which have no public base class.
        raise RasterioError("the copy failed") from error
    if not is_complete:
        raise RasterioError("the copy is truncated")


def _is_complete(path: Path, expected_checksum: int) -> bool:
    with rasterio.open(path, num_threads="all_cpus") as raster:
        if not all(raster.descriptions):
            return False
        tiles = (raster.read(window=window) for _, window in raster.block_windows())
        return sum(map(_compute_checksum, tiles)) == expected_checksum


def _compute_checksum(values: np.ndarray) -> int:
    """Return the sum of the bit patterns of float32 `values`, which is independent of order."""
    canonical_values = np.where(np.isnan(values), np.float32(-1), values)  # NaN has many patterns.
    return int(canonical_values.view(np.uint32).sum(dtype=np.uint64))


def _build_cog_options(longest_side: int) -> dict[str, Any]:
    """Return the COG driver's creation options for a raster of `longest_side` pixels."""
    options = {
        "blocksize": _TILE_SIZE if longest_side > _TILE_SIZE / 2 else _TILE_SIZE // 2,
        "compress": "deflate",
        "level": 1,
        "predictor": "yes",
        "overview_resampling": "average",
        "bigtiff": "if_safer",
        "num_threads": "all_cpus",
    }
    if longest_side > 1:
        # Each overview halves the resolution, until one tile holds the whole raster.
        options["overview_count"] = max(math.ceil(math.log2(longest_side / _TILE_SIZE)), 1)
    return options


def _iter_bands(data: xr.Dataset) -> Iterator[_Band]:
    """Yield every frame of every gridded variable, in the order of the file's bands."""
    for name in list_spatial_variables(data):
        variable = data[name].variable
        variable_tags = _convert_to_tags(variable.attrs)
        axis_labels = {str(dim): _get_axis_labels(data, str(dim)) for dim in variable.dims[:-2]}
        frame_indices = np.ndindex(variable.shape[:-2])
        for frame_index, frame in zip(frame_indices, _iter_frames(variable), strict=True):
            frame_labels = {
                dim: labels[index]
                for (dim, labels), index in zip(axis_labels.items(), frame_index, strict=True)
            }
            yield _Band(
                description=_describe_band(name, frame_labels),
                tags={**variable_tags, **frame_labels, "variable": name},
                values=frame.astype(np.float32, copy=False),
            )


def _iter_frames(variable: xr.Variable) -> Iterator[np.ndarray]:
    for block in iter_frame_blocks(variable):
        yield from block.reshape(-1, *block.shape[-2:])


def _get_axis_labels(data: xr.Dataset, dim: str) -> list[str]:
    if dim == "time":
        return format_period_labels(data)
    return [str(label) for label in data[dim].values]


def _describe_band(variable_name: str, frame_labels: dict[str, str]) -> str:
    """Return a description such as "optical_thickness lead 2 2020-01"."""
    words = [label if dim == "time" else f"{dim} {label}" for dim, label in frame_labels.items()]
    return " ".join([variable_name, *words])


def _build_file_tags(data: xr.Dataset) -> dict[str, str]:
    """Return the dataset's attributes as tags, with the issue date of a forecast."""
    tags = _convert_to_tags(data.attrs)
    tags.pop("Conventions", None)  # CF describes NetCDF files only.
    issue_time = data.coords.get(ISSUE_TIME)
    if issue_time is not None and issue_time.size == 1:
        tags[ISSUE_TIME] = str(issue_time.values.ravel()[0].astype("datetime64[D]"))
    return tags


def _convert_to_tags(attrs: dict[Any, Any]) -> dict[str, str]:
    return {
        name: str(value)
        for name, value in serialize_attrs(attrs).items()
        if name not in _RESERVED_TAG_NAMES
    }


def _compute_statistics_tags(values: np.ndarray) -> dict[str, float]:
    """Return a band's statistics under the tag names that GDAL reads."""
    finite_values = values[np.isfinite(values)]
    statistics = {"VALID_PERCENT": 100 * finite_values.size / values.size}
    if finite_values.size:
        statistics["MINIMUM"] = finite_values.min()
        statistics["MAXIMUM"] = finite_values.max()
        statistics["MEAN"] = finite_values.mean()
        statistics["STDDEV"] = finite_values.std()
    return {f"STATISTICS_{name}": float(value) for name, value in statistics.items()}
