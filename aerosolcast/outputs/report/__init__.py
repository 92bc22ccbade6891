"""The HTML report. `page.py` renders the templates with the values from `sections.py`."""
