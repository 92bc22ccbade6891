"""A network's hyperparameters, and the named presets."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from aerosolcast.core.errors import InputError
from aerosolcast.core.files import PathLike
from aerosolcast.core.messages import Option

MAX_FILTER_COUNT = 256

Activation = Literal["linear", "relu", "tanh", "elu", "selu", "silu", "sigmoid", "softsign"]
GateActivation = Literal["sigmoid", "hard_sigmoid", "tanh", "softsign", "relu", "linear"]
FilterCount = Annotated[int, Field(ge=1, le=MAX_FILTER_COUNT)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]

_MAX_FILE_BYTES = 100_000


class Config(BaseModel):
    """The hyperparameters of a network. Configuration files and stored models use these names.

    Attributes:
        preset: The preset that the values are based on, which also names the network.
        family: The architecture.
        filters: The widths of the paper's two ConvLSTM layers. In the `anomaly` family, the
            widths of the encoder and of the head.
        kernel: The side of the ConvLSTM's kernel.
        activation: The ConvLSTM's activation.
        gate: The activation of its gates.
        window: If False there is no ConvLSTM, and the wind is estimated from the drift alone.
        recurrence: If False a convolution of the last frame replaces the ConvLSTM.
        attention: Whether the network has attention.
        motion: Whether attention samples upwind of each cell, and not at the cell itself.
        dropout: The rates of the two parts that `filters` describes.
        learning_rate: Adam's initial learning rate.
        epochs: The maximum number of epochs.
        patience: Training stops after this many epochs without a lower validation loss.
        plateau_factor: Multiplies the learning rate when the validation loss stops falling.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    preset: str = "default"
    family: Literal["anomaly", "paper"] = "anomaly"
    filters: tuple[FilterCount, FilterCount] = (16, 32)
    kernel: Literal[1, 3, 5, 7] = 3
    activation: Activation = "tanh"
    gate: GateActivation = "sigmoid"
    window: bool = True
    recurrence: bool = True
    attention: bool = True
    motion: bool = True
    dropout: tuple[DropoutRate, DropoutRate] = (0.0, 0.0)
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.003
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 12
    patience: Annotated[int, Field(ge=1)] = 3
    plateau_factor: Annotated[float, Field(gt=0, le=1)] = 1.0

    @model_validator(mode="after")
    def _validate_paper_recurrence(self) -> Self:
        if self.family == "paper" and not (self.window and self.recurrence):
            raise ValueError("the paper family needs window and recurrence to be true")
        return self

    def with_overrides(self, **overrides: Any) -> Config:
        """Return a validated copy with some values replaced.

        Raises:
            InputError: If the result is not valid.
        """
        try:
            return Config(**{**self.model_dump(), **overrides})
        except ValidationError as error:
            cause = format_validation_error(error)
            raise InputError(f"The configuration is not valid: {cause}.") from None


_PAPER_ATTENTION = Config(
    preset="paper-attention",
    family="paper",
    filters=(32, 32),
    activation="linear",
    gate="hard_sigmoid",
    dropout=(0.15649, 0.43055),
    learning_rate=0.00436,
    epochs=100,
    patience=8,
    plateau_factor=0.5,
)
# The paper does not give the reference's settings. These are Keras 2's defaults, where it has any.
_PAPER_REFERENCE = _PAPER_ATTENTION.with_overrides(
    preset="paper-reference",
    activation="tanh",
    attention=False,
    dropout=(0.2, 0.2),
    learning_rate=0.001,
)
_PAPER_ABLATION = _PAPER_ATTENTION.with_overrides(preset="paper-ablation", attention=False)

PRESETS = {
    config.preset: config
    for config in (Config(), _PAPER_REFERENCE, _PAPER_ATTENTION, _PAPER_ABLATION)
}


def resolve_config(preset: str | None = None, config: Config | PathLike | None = None) -> Config:
    """Return the configuration that a user's two options select.

    Args:
        preset: The name of a preset.
        config: A `Config`, which is returned as it is, or a JSON file whose values override those
            of the preset that it or `preset` names.

    Raises:
        InputError: If the preset is unknown, the file is not valid, or the two disagree.
    """
    if isinstance(config, Config):
        return config
    if config is None:
        return _get_preset(preset or "default")
    file_config = _read_config_file(config)
    overrides = file_config.model_dump(exclude_unset=True)
    if preset and overrides.get("preset", preset) != preset:
        raise InputError(
            f"the file is for preset {file_config.preset}.",
            path=config,
            remedy=t"Leave out {Option('preset', preset)}.",
        )
    return _get_preset(preset or file_config.preset).with_overrides(**overrides)


def format_validation_error(error: ValidationError) -> str:
    """Return "FIELD: MESSAGE" for the first of pydantic's errors."""
    first_error = error.errors()[0]
    field = ".".join(map(str, first_error["loc"]))
    return f"{field}: {first_error['msg']}" if field else first_error["msg"]


def _read_config_file(path: PathLike) -> Config:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            return Config.model_validate_json(file.read(_MAX_FILE_BYTES))
    except (OSError, ValueError) as error:
        cause = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"not a network configuration ({cause}).",
            path=path,
            remedy="Give a JSON file like the one that `aerosolcast tune` writes.",
        ) from None


def _get_preset(name: str) -> Config:
    if name.lower() not in PRESETS:
        raise InputError(
            f"There is no preset {name!r}.", remedy=f"Choose from {', '.join(PRESETS)}."
        )
    return PRESETS[name.lower()]
