"""Scans model guidance: every lead time of every run of a physical model, read on demand."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from aerosolcast.core.errors import InputError
from aerosolcast.core.grid import Grid
from aerosolcast.sources.scanning import scan_dataset, scan_inputs
from aerosolcast.sources.stack import NotObservationsError, ReadOptions, Stack

_GUIDE_REMEDY = (
    "A guide is a physical model's total AOT at 550 nm (CAMS's aod550) on forecast_reference_time, "
    "forecast_period, latitude and longitude: download that, or run "
    "`aerosolcast fetch gefs-aerosols -o guide.nc`."
)


def scan_guide_runs(inputs: Sequence[str] | xr.Dataset | xr.DataArray) -> list[Stack]:
    """Read the headers of a guide's files and directories, or of an xarray object.

    Returns:
        Gridded stacks, each with its `reference_times`.

    Raises:
        InputError: Unless the inputs are forecasts of one physical model.
    """
    stacks = _scan_all_runs(inputs)
    if not stacks:
        raise InputError(
            "this is a cube of observations, not forecasts.", path=inputs[0], remedy=_GUIDE_REMEDY
        )
    for stack in stacks:
        if stack.reference_times is None or not isinstance(stack.grid, Grid):
            raise InputError(
                "it does not say when its runs began.", path=stack.name, remedy=_GUIDE_REMEDY
            )
    _check_single_model(stacks)
    return stacks


@contextmanager
def translate_guide_errors() -> Iterator[None]:
    """Replace a reader's remedy if it applies only to observations.

    Reading options such as `variable` and `scale` are not passed to a guide, so a remedy that
    names any option would not work.
    """
    try:
        yield
    except NotObservationsError as error:
        raise InputError(
            "this is one of aerosolcast's own outputs.", path=error.path, remedy=_GUIDE_REMEDY
        ) from None
    except InputError as error:
        if not error.options:
            raise
        raise error.with_remedy(_GUIDE_REMEDY) from None


def _scan_all_runs(inputs: Sequence[str] | xr.Dataset | xr.DataArray) -> list[Stack]:
    read_options = ReadOptions(all_runs=True)
    with translate_guide_errors():
        if isinstance(inputs, xr.DataArray):
            # Nothing identifies an unnamed array as another quantity, so it is read as AOT.
            inputs = inputs.to_dataset(name=inputs.name or "aod")
        if isinstance(inputs, xr.Dataset):
            return scan_dataset(inputs, "the guide", read_options)
        return scan_inputs(inputs, read_options).stacks


def _check_single_model(stacks: Sequence[Stack]) -> None:
    file_names_by_model = {
        stack.product.name: Path(stack.name).name for stack in stacks if stack.product.name
    }
    if len(file_names_by_model) > 1:
        file_names = " and ".join(file_names_by_model.values())
        models = ", ".join(file_names_by_model)
        raise InputError(
            f"{file_names} are of different models ({models}), each with its own bias.",
            remedy="Give the files of one model as the guide.",
        )
