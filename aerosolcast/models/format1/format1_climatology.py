"""The climatology as format 1 stored it, and its conversion to a `Climatology`."""

from typing import NamedTuple

import numpy as np

from aerosolcast.core.calendar import Cadence
from aerosolcast.features.array_ops import LOG_OFFSET, Array
from aerosolcast.features.climatology import Climatology, RecentTerm, SeasonalTerm
from aerosolcast.features.running_sums import SeasonalSums
from aerosolcast.models.format1.format1_statistics import Format1Term


class Format1Climatology(NamedTuple):
    """The arrays of climate.npz, in their stored order.

    Attributes:
        sums: On (Format1Term, season, tile, row, col).
        frame_counts: The number of frames in each season.
        end: A scalar: the first period that the sums do not include.
    """

    sums: Array
    frame_counts: np.ndarray
    end: np.ndarray

    def convert(self, cadence: Cadence) -> Climatology:
        """Return the nearest `Climatology`, which has no motion and no capped outliers.

        Format 1 has no variance of log AOT, so it is that of the lognormal distribution with the
        same arithmetic and geometric means.
        """
        sums = self.sums.reshape(*self.sums.shape[:2], -1)
        count, total = sums[Format1Term.COUNT], sums[Format1Term.VALUES]
        log_mean = sums[Format1Term.LOGS] / count.clip(1)
        mean = total / count.clip(1)
        log_variance = 2 * (np.log(mean.clip(0) + LOG_OFFSET) - log_mean).clip(0)
        seasonal_terms = {
            SeasonalTerm.COUNT: count,
            SeasonalTerm.VALUES: total,
            SeasonalTerm.CAPPED_VALUES: total,
            SeasonalTerm.LOGS: sums[Format1Term.LOGS],
            SeasonalTerm.LOG_SQUARES: count * (log_mean**2 + log_variance),
            SeasonalTerm.LAG_PRODUCTS: sums[Format1Term.LAG_PRODUCTS],
            SeasonalTerm.LAG_SQUARES: sums[Format1Term.LAG_SQUARES],
        }
        recent_count = sums[Format1Term.RECENT_COUNT]
        recent_terms = {
            RecentTerm.COUNT: recent_count,
            RecentTerm.LOG_ANOMALIES: sums[Format1Term.RECENT_LOGS] - recent_count * log_mean,
        }

        climatology = Climatology.create_empty(cadence, self.sums.shape[2:], int(self.end))
        self._fill(climatology.seasonal_sums, np.stack(list(seasonal_terms.values())))
        self._fill(climatology.recent_sums, np.stack(list(recent_terms.values())))
        self._fill(climatology.frame_counts, self.frame_counts.reshape(1, -1, 1))
        return climatology

    def _fill(self, seasonal_sums: SeasonalSums, terms: np.ndarray) -> None:
        """Set each season's row, and the row of their total, from (term, season, cell) `terms`."""
        seasonal_sums.sums[:, :-1] = terms
        seasonal_sums.sums[:, -1] = terms.sum(axis=1)
        seasonal_sums.reference_periods[:] = int(self.end) - 1
