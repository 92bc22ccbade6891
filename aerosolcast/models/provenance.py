"""What a model was trained on, which decides whether a score is out of sample.

A stored model's model.json holds these classes, so their field names are fixed.
"""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.grid import Grid
from aerosolcast.core.layout import Space
from aerosolcast.core.longitude import measure_eastward
from aerosolcast.core.sites import Sites
from aerosolcast.features.frame_reader import FrameReader

_SAME_SITE_TOLERANCE_DEGREES = 0.02
_CADENCE_SUFFIX = re.compile(r"-(hourly|daily|8day|monthly|[dem]3)$")


class TrainingData(BaseModel):
    """One record that a model was trained or validated on.

    Attributes:
        source: A description of the record.
        product: Its name in the catalog, if that is known.
        grid: Its grid, or None for sites.
        cadence: Its cadence.
        start: The first day.
        end: The day after the last.
        simulated: Whether the data are simulated.
        shipped: Whether the shipped weights were trained on it.
        sites: The name, latitude and longitude of each site, if there is no grid.
        marks: Keywords that identify a copy of the record by its `source` attribute. By default,
            the first word of `source`.
    """

    source: str
    product: str | None
    grid: Grid | None
    cadence: Cadence
    start: date
    end: date
    simulated: bool = False
    shipped: bool = False
    sites: list[tuple[str, float | None, float | None]] = []
    marks: list[str] = []

    @classmethod
    def from_reader(
        cls, reader: FrameReader, end: int, source_keywords: Sequence[str] = ()
    ) -> Self:
        """Describe the reader's periods before `end`.

        Only the shipped weights' records have `source_keywords`, which become `marks`.
        """
        space = reader.space
        start_date, end_date = reader.cadence.get_start_date([reader.start, end]).tolist()
        sites = []
        if isinstance(space, Sites):
            sites = list(zip(space.names, space.lat, space.lon, strict=True))
        return cls(
            source=reader.description,
            product=reader.product,
            grid=space if isinstance(space, Grid) else None,
            cadence=reader.cadence,
            start=start_date,
            end=end_date,
            simulated=reader.is_simulated,
            shipped=bool(source_keywords),
            sites=sites,
            marks=list(source_keywords),
        )

    def __str__(self) -> str:
        return f"{self.source}, {self.start} to {self.end - timedelta(days=1)}"

    def find_overlap(self, reader: FrameReader, periods: np.ndarray) -> np.ndarray:
        """Return, for each of `periods`, whether this record has its dates, area and product."""
        starts = reader.cadence.get_start_date(periods)
        ends = reader.cadence.get_start_date(periods + 1)
        overlaps_in_time = (starts < np.datetime64(self.end)) & (ends > np.datetime64(self.start))
        is_same_data = (
            overlaps_in_time.any()
            and self.simulated == reader.is_simulated
            and self._is_same_product(reader)
            and self._has_common_location(reader.space)
        )
        return overlaps_in_time & is_same_data

    def is_same_dataset(self, reader: FrameReader) -> bool:
        """Return whether this record's climatology applies to the reader's data, cell by cell."""
        space = self.grid or Sites.from_arrays([name for name, _, _ in self.sites])
        known_products = {self.product, reader.product} - {None}
        return (
            space.matches(reader.space)
            and self.cadence == reader.cadence
            and self.simulated == reader.is_simulated
            and len(known_products) <= 1
        )

    def _is_same_product(self, reader: FrameReader) -> bool:
        """Compare the products, or else guess.

        Users regrid and rename their own data, so any unnamed product may be what their model was
        trained on. The shipped weights are applied to unrelated records of the same years, so for
        them a keyword must match.
        """
        if self.product and reader.product:
            return _remove_cadence_suffix(self.product) == _remove_cadence_suffix(reader.product)
        if not self.shipped:
            return True
        description = f"{reader.product} {reader.cube.attrs.get('source')}".lower()
        keywords = self.marks or [re.split(r"[ ,]", self.source)[0].lower()]
        return any(keyword in description for keyword in keywords)

    def _has_common_location(self, space: Space) -> bool:
        if self.grid is None:
            return isinstance(space, Sites) and self._has_common_site(space)
        if isinstance(space, Sites):
            has_no_positions = bool(np.isnan(space.lat).all())  # They could be anywhere.
            return has_no_positions or _contains_any_point(self.grid, space.lat, space.lon)
        # Either grid may lie between the cell centres of the other.
        return _contains_any_point(self.grid, space.lat[:, None], space.lon) or _contains_any_point(
            space, self.grid.lat[:, None], self.grid.lon
        )

    def _has_common_site(self, sites: Sites) -> bool:
        """Return whether any of `sites` matches a training site by name or by position."""
        names = {name.casefold() for name, _, _ in self.sites}
        if any(name.casefold() in names for name in sites.names):
            return True
        positions = np.array([(lat, lon) for _, lat, lon in self.sites], float).reshape(-1, 2, 1)
        distances = np.abs(positions - [sites.lat, sites.lon]).max(axis=1)
        return bool((distances < _SAME_SITE_TOLERANCE_DEGREES).any())


class Provenance(BaseModel):
    """How a model was trained.

    Attributes:
        data: The training records. The model's own is last, after those of any weights that it
            started from.
        seed: The random seed.
        losses: The validation loss before training, and then after each epoch.
        metrics: Scores on the last dates of its own record, which were held out.
    """

    data: list[TrainingData] = Field(min_length=1)
    seed: int
    losses: list[float] = []
    metrics: dict[str, int | float | str] = {}


def _remove_cadence_suffix(product: str) -> str:
    """Return the sensor or model alone: "merra2" for "merra2-monthly"."""
    return _CADENCE_SUFFIX.sub("", product)


def _contains_any_point(grid: Grid, lat: np.ndarray, lon: np.ndarray) -> bool:
    is_within_longitudes = measure_eastward(lon, grid.west) <= grid.east - grid.west
    return bool((is_within_longitudes & (grid.south <= lat) & (lat <= grid.north)).any())
