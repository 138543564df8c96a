"""The group bootstrap, done on sums so that its cost does not grow with the rows.

Every figure is a function of sums over rows. Rows are summed once into units, and a resample is a
weight for each unit, so all resamples together are one matrix product.
"""

import numpy as np

from fieldsight.arrays import Floats, Ints

# Beyond this many groups, whole groups are bundled at random. Bundles are independent too, so the
# bootstrap stays valid; the width of an interval varies by about 2%.
MAX_UNITS = 2048
DEFAULT_RESAMPLES = 1000
RESAMPLES_RANGE = (20, 20_000)


class Resampler:
    def __init__(self, groups: Ints, resamples: int, seed: int) -> None:
        """`groups` numbers each row's group from 0, with no gaps."""
        rng = np.random.default_rng(seed)
        self.groups = groups
        self.group_count = int(groups.max()) + 1
        self._units = min(self.group_count, MAX_UNITS)
        bundled = self.group_count > MAX_UNITS
        self._unit = (rng.permutation(self.group_count) % MAX_UNITS)[groups] if bundled else groups
        self._weights = np.empty((resamples, self._units))
        for weights, drawn in zip(
            self._weights, rng.integers(self._units, size=self._weights.shape, dtype=np.int16), strict=True
        ):
            weights[:] = np.bincount(drawn, minlength=self._units)

    @property
    def independent(self) -> bool:
        return self.group_count == len(self.groups)

    def unit_sums(self, values: Floats | None = None) -> Floats:
        """The sum of the rows' values in each unit, or the number of rows."""
        return np.bincount(self._unit, values, self._units).astype(float)

    def unit_sums_by(self, cells: Ints, cell_count: int, values: Floats | None = None) -> Floats:
        """The same, (units, cells), for rows that each fall into one cell."""
        sums = np.bincount(self._unit * cell_count + cells, values, self._units * cell_count)
        return sums.reshape(self._units, cell_count).astype(float)

    def resample(self, unit_sums: Floats) -> Floats:
        """The totals in each resample: (resamples,) or (resamples, cells)."""
        return self._weights @ unit_sums

    def groups_in(self, cells: Ints, cell_count: int, rows: Ints | None = None) -> Ints:
        """How many groups have one of the rows in each cell."""
        cells, groups = (cells, self.groups) if rows is None else (cells[rows], self.groups[rows])
        if not self.independent:
            cells = np.unique(groups * cell_count + cells) % cell_count
        return np.bincount(cells, minlength=cell_count)


def ratio(top: Floats, bottom: Floats) -> Floats:
    """NaN where the bottom is zero."""
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=bottom != 0)


def defined_mean(values: Floats, axis: int) -> Floats:
    """The mean of the values that are not NaN, or NaN if there are none."""
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis).astype(float))


def spread(replicates: Floats) -> Floats:
    """The variance over the resamples in which a figure is defined."""
    return np.nan_to_num(defined_mean((replicates - defined_mean(replicates, 0)) ** 2, 0))
