"""What values a graph's tensors take on real images, and which 256 levels would cover each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx

from fieldsight.arrays import Floats, Pixels
from fieldsight.graphs.tracing import input_names, probing
from fieldsight.parallel import map_ordered

# 1 would stretch every channel over all levels, and so clip any peak that calibration did not see.
BALANCE = 0.5


@dataclass(frozen=True)
class Channels:
    """One figure for each channel of a tensor."""

    low: Floats
    high: Floats
    total: Floats
    total_of_squares: Floats
    count: int

    @classmethod
    def of(cls, tensor: Floats) -> "Channels":
        values = np.moveaxis(tensor, 1, 0).reshape(tensor.shape[1], -1)
        total, squares = np.array([values.sum(axis=1), np.einsum("ij,ij->i", values, values)], float)
        return cls(values.min(axis=1), values.max(axis=1), total, squares, values.shape[1])

    def joined(self, other: "Channels") -> "Channels":
        return Channels(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.total + other.total,
            self.total_of_squares + other.total_of_squares,
            self.count + other.count,
        )

    @property
    def mean(self) -> Floats:
        return self.total / self.count

    @property
    def variance(self) -> Floats:
        return self.total_of_squares / self.count - self.mean**2


@dataclass(frozen=True)
class Levels:
    """A value is stored as round(value * its channel's gain / scale) + zero_point."""

    gains: Floats
    scale: np.float32
    zero_point: np.uint8
    noise: float  # the share of its variance that rounding adds to the average channel


def observe(model: onnx.ModelProto, names: Sequence[str], images: Iterable[Pixels]) -> dict[str, Channels]:
    if not names:
        return {}
    session, entry = probing(model, names), input_names(model)[0]
    seen = map_ordered(lambda image: list(map(Channels.of, session.run(None, {entry: image[None]}))), images)
    return dict(zip(names, reduce(lambda a, b: list(map(Channels.joined, a, b)), seen), strict=True))


def balancing_gains(tensors: Sequence[Channels]) -> Floats:
    """Gains that lift the weak channels of these tensors towards the strongest."""
    reach = np.max([np.maximum(-tensor.low, tensor.high) for tensor in tensors], axis=0)
    strongest = max(reach.max(), 1e-6)
    return ((strongest / np.maximum(reach, strongest / 256)) ** BALANCE).astype(np.float32)


def levels_for(tensor: Channels, gains: Floats) -> Levels:
    # Nothing seen is clipped: a channel's peak is what shows a small defect.
    low, high = min((tensor.low * gains).min(), 0), max((tensor.high * gains).max(), 0)
    scale = np.float32(max(high - low, 1e-6) / 255)
    variances = (tensor.variance * gains**2)[tensor.variance > 1e-8]
    noise = np.minimum(scale**2 / 12 / variances, 1).sum() / max(len(variances), 1)
    return Levels(gains, scale, np.uint8(round(-low / scale)), float(noise))
