"""The QGIS style of a GeoTIFF. Without it, QGIS shows the first three bands as an RGB image."""

import math
from collections.abc import Iterator

from aerosolcast.destinations.kinds import STYLE_MARK
from aerosolcast.outputs.colour_scales import ColourScale


def build_qgis_style(scale: ColourScale) -> str:
    """Return the QML document that colours band 1 by the classes of `scale`."""
    items = "\n          ".join(_iter_ramp_items(scale))
    return f"""\
<?xml version="1.0" encoding="UTF-8"?>
{STYLE_MARK}
<qgis version="3.22" styleCategories="Symbology">
  <pipe>
    <rasterrenderer type="singlebandpseudocolor" band="1" opacity="1" alphaBand="-1"
        classificationMin="{scale.edges[0]}" classificationMax="{scale.edges[-1]}">
      <rastershader>
        <colorrampshader colorRampType="DISCRETE" classificationMode="1" clip="0">
          {items}
        </colorrampshader>
      </rastershader>
    </rasterrenderer>
  </pipe>
</qgis>
"""


def _iter_ramp_items(scale: ColourScale) -> Iterator[str]:
    """Yield an XML element per class. The first and last classes are open-ended."""
    upper_edges = [*scale.upper_edges[:-1], math.inf]
    edge_labels = [scale.format_value(edge) for edge in upper_edges[:-1]]
    for index, (upper_edge, colour) in enumerate(zip(upper_edges, scale.colours, strict=True)):
        if index == 0:
            label = f"up to {edge_labels[0]}"
        elif upper_edge == math.inf:
            label = f"over {edge_labels[-1]}"
        else:
            label = f"{edge_labels[index - 1]} to {edge_labels[index]}"
        yield f'<item value="{upper_edge}" color="{colour}" alpha="255" label="{label}"/>'
