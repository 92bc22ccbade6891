# The public API. Type checkers read this file, and so does lazy_loader at run time.

from .core.errors import AerosolcastError as AerosolcastError
from .cube.joining import join as join
from .cube.opening import open_cube as open_cube
from .models.loading import load_model as load_model
from .outputs.figures.fan_chart import fan_chart as fan_chart
from .workflows.fetching.fetch import fetch as fetch
from .workflows.studies.reproduce import reproduce as reproduce
from .workflows.studies.tune import tune as tune
from .workflows.verify import verify as verify

__version__: str
