"""Outputs of a forecast: data files, tables, figures, the HTML report and printed summaries."""
