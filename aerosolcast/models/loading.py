"""Load a forecaster from the name or the path that a user gives."""

import zipfile
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from aerosolcast.core.errors import ModelError
from aerosolcast.core.files import PathLike
from aerosolcast.destinations.kinds import MODEL_DESCRIPTION
from aerosolcast.models.baselines import BASELINES
from aerosolcast.models.config import format_validation_error
from aerosolcast.models.families import get_network_class
from aerosolcast.models.forecaster import Forecaster
from aerosolcast.models.format1.format1_network import load_format1_network
from aerosolcast.models.network import Network
from aerosolcast.models.storage import StoredModel

SHIPPED_MODEL_DIRECTORY = Path(__file__).with_name("shipped")

_SHIPPED_MODEL_NAME = "shipped"


def load_model(model: Forecaster | PathLike | None = None) -> Forecaster:
    """Return a model, given its directory or a baseline's name. The default is the shipped one.

    Write `./damped` for a directory that is named like a baseline.

    >>> aerosolcast.load_model("damped")
    <aerosolcast model 'damped'>
    """
    if isinstance(model, Forecaster):
        return model
    if model is None or model == _SHIPPED_MODEL_NAME:
        return load_shipped_network()
    if isinstance(model, str) and model.lower() in BASELINES:
        return BASELINES[model.lower()]
    path = Path(model).expanduser()
    if not path.exists():
        raise ModelError(
            "there is no such model.",
            path=path,
            remedy="Give a directory that `aerosolcast train` wrote, or one of "
            f"{', '.join(BASELINES)}.",
        )
    return _load_network(path.parent if path.name == MODEL_DESCRIPTION else path)


@cache
def load_shipped_network() -> Network:
    """Return the pretrained network that the package includes."""
    network = _load_network(SHIPPED_MODEL_DIRECTORY)
    network.name = _SHIPPED_MODEL_NAME
    return network


def _load_network(directory: Path) -> Network:
    """Read a stored network of any family and format version."""
    try:
        stored = StoredModel.from_directory(directory)
        if stored.description.format_version == 1:
            return load_format1_network(stored)
        return get_network_class(stored.description.config).from_stored_model(stored)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            cause = f"{MODEL_DESCRIPTION}: {format_validation_error(error)}"
        raise ModelError(
            f"the model is damaged, or this is not a model's directory ({cause}).",
            path=directory,
            remedy="Copy the whole directory again, or make a new one with `aerosolcast train`.",
        ) from None
