"""Conversions between AOT, palette indices and RGB."""

import numpy as np

from aerosolcast.sources.catalog import find_product, get_neo_colour_table

AOT_VALUES = [0, 0.5, 3, np.nan]


def test_to_indices_saturates_and_marks_nan_as_missing():
    assert get_neo_colour_table().to_indices(AOT_VALUES).tolist() == [0, 127, 254, 255]


def test_neo_colours_decode_to_the_encoded_aot():
    table = get_neo_colour_table()
    rgb = table.palette[table.to_indices(AOT_VALUES)]
    np.testing.assert_array_equal(table.decode_nearest_colour(rgb), [0, 0.5, 1, np.nan])


def test_gibs_colours_decode_to_the_midpoints_of_their_bins():
    rgb = [[255, 253, 205], [255, 252, 199], [128, 0, 14], [125, 0, 14]]
    table = find_product("gibs-terra").colours.table
    np.testing.assert_allclose(table.decode_nearest_colour(rgb), [0, 0.0025, 4.785, 5])
