"""The product catalog: the YAML files in `catalog/`, and users' own, as validated models."""

import datetime
import re
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from aerosolcast.core.calendar import Cadence
from aerosolcast.core.colours import ColourTable
from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike

type _UrlSafeName = Annotated[str, Field(pattern=r"^[\w.-]+$")]
type _HexColour = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]

MAX_PRODUCT_BYTES = 65_536

_CATALOG_DIRECTORY = Path(str(files("aerosolcast_catalog")))
_MAX_REPORTED_ERRORS = 5
# The attributes, in lower case, in which a file names its producer.
_CREDIT_ATTRS = frozenset(
    {"institution", "source", "title", "history", "grib_centre", "grib_centredescription"}
)
_REQUIRED_FIELDS_BY_SERVICE = {
    "gibs": ("server", "layer", "colormap"),
    "earthdata": ("short_name",),
    "aeronet": ("server",),
    "gefs": ("server",),
}


class _CatalogModel(BaseModel):
    """An immutable model that rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ColourScale(_CatalogModel):
    """The colours in which a product's images encode AOT.

    Attributes:
        rgb: The colours, from the lowest AOT to the highest.
        values: The AOT of each colour.
        range: Instead of `values`, the lowest and highest AOT of evenly spaced colours.
        missing: The colours of missing pixels.
    """

    rgb: tuple[_HexColour, ...] = Field(min_length=2, max_length=255)
    values: tuple[float, ...] | None = None
    range: tuple[float, float] | None = None
    missing: tuple[_HexColour, ...] = ()

    @model_validator(mode="after")
    def _validate_colours(self) -> Self:
        expected_value_count = 0 if self.range else len(self.rgb)
        if len(self.values or ()) != expected_value_count:
            raise ValueError("give either `range`, or `values` with one value for each colour")
        if len(set(self.table.colours)) < len(self.rgb):
            raise ValueError("the colours must be distinct")
        return self

    @cached_property
    def table(self) -> ColourTable:
        """The scale as a lookup table."""
        if self.range:
            values = tuple(np.linspace(*self.range, len(self.rgb)).tolist())
        else:
            values = self.values or ()
        return ColourTable(_parse_hex_colours(self.rgb), values, _parse_hex_colours(self.missing))


class FetchSettings(_CatalogModel):
    """Where to download a product. docs/inputs.md lists the fields.

    Two values of `service` cannot be fetched: "closed" has a `replacement` product, and "manual"
    has a web page in `server`.
    """

    service: Literal["gibs", "earthdata", "aeronet", "gefs", "manual", "closed"]
    server: str | None = None
    layer: _UrlSafeName | None = None
    colormap: _UrlSafeName | None = None
    short_name: str | None = None
    versions: tuple[str, ...] = ()
    start: datetime.date | None = None
    end: datetime.date | None = None
    overdue_days: int | None = Field(default=None, gt=0)
    replacement: str | None = None

    @model_validator(mode="after")
    def _validate_required_fields(self) -> Self:
        required_fields = _REQUIRED_FIELDS_BY_SERVICE.get(self.service, ())
        missing_fields = [name for name in required_fields if not getattr(self, name)]
        if missing_fields:
            raise ValueError(f"the service {self.service} needs {', '.join(missing_fields)}")
        return self


class Product(_CatalogModel):
    """One catalog file. docs/inputs.md explains the fields. An unknown product has no `name`."""

    name: str = ""
    title: str = ""
    files: tuple[re.Pattern[str], ...] = ()
    variables: tuple[str, ...] = ()
    marks: tuple[re.Pattern[str], ...] = ()
    cadence: Cadence | None = None
    colours: ColourScale | None = None
    scale: float | None = Field(default=None, gt=0)
    fill: tuple[float, ...] = ()
    saturation: float | None = Field(default=None, gt=0)
    imagery: bool = False
    citation: str = ""
    fetch: FetchSettings | None = None

    @field_validator("files", "marks", "variables", "fill", mode="before")
    @classmethod
    def _wrap_scalar_in_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int | float) else value

    @field_validator("cadence", mode="before")
    @classmethod
    def _convert_to_lower_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("files", "marks")
    @classmethod
    def _make_case_insensitive(
        cls, patterns: tuple[re.Pattern[str], ...]
    ) -> tuple[re.Pattern[str], ...]:
        return tuple(re.compile(pattern.pattern, re.IGNORECASE) for pattern in patterns)

    @field_validator("colours", mode="before")
    @classmethod
    def _resolve_colour_scale_name(cls, value: Any) -> Any:
        return _load_colour_scale(value) if isinstance(value, str) else value

    def matches_name(self, text: str) -> bool:
        """Return whether one of the `files` patterns occurs in `text`."""
        return any(pattern.search(text) for pattern in self.files)

    def is_credited_in(self, attrs: Mapping[str, Any]) -> bool:
        """Return whether a file's credits match one of `marks`. True if there are no `marks`."""
        if not self.marks:
            return True
        text = " ".join(str(value) for key, value in attrs.items() if key.lower() in _CREDIT_ATTRS)
        return any(pattern.search(text) for pattern in self.marks)

    def copy_for_other_variable(self) -> Product:
        """Return an unnamed product with the fields that also apply to its non-AOT variables."""
        return Product(**self.model_dump(include={"cadence", "citation", "fill", "scale"}))


def get_neo_colour_table() -> ColourTable:
    """Return NEO's AOT palette, in which the paper's images are drawn."""
    return _load_colour_scale("neo-aot").table


@cache
def load_products() -> dict[str, Product]:
    """Return the catalog's products by name, in alphabetical order."""
    return {path.stem: _load_product(path) for path in sorted(_CATALOG_DIRECTORY.glob("*.yaml"))}


def find_product(name: PathLike) -> Product:
    """Return the product for a catalog name, a producer's name (MOD08_M3) or a YAML file's path."""
    text = str(name)
    path = Path(name).expanduser()
    products = load_products()
    if text.lower() in products:
        return products[text.lower()]
    if path.suffix.lower() in (".yaml", ".yml"):
        return _load_product(path)
    if product := identify_product([text]):
        return product
    raise InputError(
        f"{text!r} is not a known product.",
        remedy=f"Give a YAML file, or one of: {', '.join(products)}.",
    )


def identify_product(
    names: Iterable[str], variables: Iterable[str] = (), attrs: Mapping[str, Any] | None = None
) -> Product | None:
    """Return the product that a file belongs to, or None.

    Args:
        names: File names and naming attributes. The first that matches a product decides.
        variables: The file's variables. If no name matches, they identify a product, provided
            that it is the only one with any of them.
        attrs: The file's attributes, which must credit a product identified by `variables`.
    """
    products = load_products().values()
    for name in names:
        for product in products:
            if product.matches_name(name):
                return product
    variable_names = set(variables)
    candidates = [product for product in products if variable_names.intersection(product.variables)]
    if len(candidates) == 1 and candidates[0].is_credited_in(attrs or {}):
        return candidates[0]
    return None


@cache
def list_palette_products() -> tuple[Product, ...]:
    """Return an unnamed product for each colour scale, for images that only colours identify."""
    product_by_scale = {
        product.colours: product for product in load_products().values() if product.colours
    }
    return tuple(
        Product(colours=scale, saturation=product.saturation, imagery=product.imagery)
        for scale, product in product_by_scale.items()
    )


def _parse_hex_colours(colours: Iterable[str]) -> tuple[int, ...]:
    return tuple(int(colour.removeprefix("#"), 16) for colour in colours)


@cache
def _load_colour_scale(name: str) -> ColourScale:
    paths = {path.stem: path for path in (_CATALOG_DIRECTORY / "colours").glob("*.yaml")}
    if name not in paths:
        raise ValueError(f"the known colour tables are {', '.join(sorted(paths))}")
    return ColourScale(**_read_yaml_mapping(paths[name]))


def _load_product(path: Path) -> Product:
    """Read and validate a product file. A field with no value takes its default."""
    try:
        fields = _read_fields_with_inheritance(path)
        fields = {key: value for key, value in fields.items() if value is not None}
        return Product.model_validate({"name": path.stem, **fields})
    except ValidationError as error:
        detail = "; ".join(
            f"{'.'.join(map(str, field_error['loc']))}: {field_error['msg']}"
            for field_error in error.errors()[:_MAX_REPORTED_ERRORS]
        )
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        detail = " ".join(str(error).split())  # PyYAML's messages span several lines.
    raise InputError(
        f"not a valid product file ({detail}).",
        path=path,
        remedy="See docs/inputs.md for the fields.",
    )


def _read_fields_with_inheritance(path: Path) -> dict[str, Any]:
    """Return a product file's fields, with those of the product that `like` names as defaults."""
    fields = _read_yaml_mapping(path)
    if "like" not in fields:
        return fields
    parent_name = fields.pop("like")
    if not isinstance(parent_name, str) or not _get_catalog_path(parent_name).is_file():
        raise ValueError("like: not a name that `aerosolcast catalog` lists")
    return _read_fields_with_inheritance(_get_catalog_path(parent_name)) | fields


def _get_catalog_path(product_name: str) -> Path:
    return _CATALOG_DIRECTORY / f"{product_name}.yaml"


def _read_yaml_mapping(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_PRODUCT_BYTES:
        raise ValueError(f"larger than {MAX_PRODUCT_BYTES:,} bytes")
    # The C loader is ten times as fast, but deep nesting in an untrusted file would crash it.
    loader = yaml.CSafeLoader if path.is_relative_to(_CATALOG_DIRECTORY) else yaml.SafeLoader
    fields = yaml.load(path.read_bytes(), loader)
    if not isinstance(fields, dict):
        raise ValueError("expected lines of `field: value`")
    return fields
