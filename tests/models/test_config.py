"""Presets and configuration files."""

import pytest

from aerosolcast.core.errors import InputError
from aerosolcast.core.messages import Option
from aerosolcast.models.config import PRESETS, Config, resolve_config


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "config.json"


def test_a_file_overrides_its_preset(config_path):
    config_path.write_text('{"kernel": 5}', encoding="utf-8-sig")
    assert resolve_config(config=config_path) == Config(kernel=5)


def test_an_invalid_value_is_reported_with_its_file_and_field(config_path):
    config_path.write_text('{"kernel": 4}')
    with pytest.raises(InputError, match=r"config\.json.*kernel"):
        resolve_config(config=config_path)


def test_a_file_for_another_preset_is_rejected(config_path):
    config_path.write_text('{"preset": "paper-ablation"}')
    with pytest.raises(InputError, match="paper-ablation") as error_info:
        resolve_config("default", config_path)
    assert error_info.value.options == (Option("preset", "default"),)


def test_an_unknown_preset_is_reported_with_the_choices():
    with pytest.raises(InputError, match="Choose from default"):
        resolve_config("best")


def test_the_tuned_preset_has_the_values_of_the_paper():
    tuned = PRESETS["paper-attention"]
    assert tuned.dropout == (0.15649, 0.43055)
    assert tuned.learning_rate == 0.00436


def test_the_ablation_differs_from_the_tuned_preset_only_in_attention():
    tuned = PRESETS["paper-attention"]
    assert PRESETS["paper-ablation"].with_overrides(preset=tuned.preset, attention=True) == tuned


def test_the_paper_family_requires_recurrence():
    with pytest.raises(InputError, match="recurrence"):
        PRESETS["paper-attention"].with_overrides(recurrence=False)
