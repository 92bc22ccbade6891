"""The options that select places, which every command and method with `places` shares."""

from dataclasses import dataclass
from typing import Any

from aerosolcast.core.layout import Space
from aerosolcast.cube.footprints import Footprints, locate_places, read_optional_places


@dataclass(frozen=True)
class PlaceOptions:
    """Points or regions in any form that users give them, and how to read a file of them.

    Attributes:
        places: The points or regions, their `Footprints`, or None for the whole grid or all sites.
        name_field: The column or attribute that holds each place's name.
        layer: The layer of a file that has several.
    """

    places: Any = None
    name_field: str | None = None
    layer: str | None = None

    def read(self) -> list[Any]:
        """Return the points and regions, or an empty list if none were given."""
        return read_optional_places(self.places, self.name_field, self.layer)

    def locate(self, space: Space) -> Footprints | None:
        """Return the cells or sites of `space` that each place covers, or None without places."""
        return locate_places(space, self.places, self.name_field, self.layer)


NO_PLACES = PlaceOptions()
