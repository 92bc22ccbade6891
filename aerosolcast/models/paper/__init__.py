"""The paper's network family, which forecasts RGB images of AOT."""
