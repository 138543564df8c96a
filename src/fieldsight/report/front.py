"""The page of a search: its candidates, and the front of those that nothing beats in both time and score."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fieldsight.report.pages import templates

if TYPE_CHECKING:
    from fieldsight.workflows.search import SearchResult

COLOURS = ("#2563a8", "#d9730d", "#2e8b57", "#9b4dca", "#b3261e", "#7a5c2e", "#0f8b99", "#c2418f", "#566070")
LEFT, RIGHT, TOP, BOTTOM = 56, 740, 20, 370


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float  # in the picture
    end: float
    ticks: list[float]
    is_logarithmic: bool = False

    def __call__(self, value: float) -> float:
        low, high, at = (math.log(x) if self.is_logarithmic else x for x in (self.low, self.high, value))
        return round(self.start + (self.end - self.start) * (at - low) / (high - low), 1)


def search_page(result: "SearchResult") -> str:
    candidates = result.candidates
    backbones = dict.fromkeys(candidate.backbone for candidate in candidates)
    return (
        templates()
        .get_template("search.html")
        .render(
            title=f"Search for model {result.model}",
            result=result,
            x=_time_axis([result.budget_ms, *(candidate.latency_ms for candidate in candidates)]),
            y=_score_axis([candidate.score for candidate in candidates]),
            colours={name: COLOURS[place % len(COLOURS)] for place, name in enumerate(backbones)},
            most_images=max(candidate.images for candidate in candidates),
        )
    )


def _time_axis(times: list[float]) -> Axis:
    low, high = min(times) / 1.15, max(times) * 1.15
    steps = (
        (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8) if high < 8 * low else (1, 2, 5) if high < 1000 * low else (1,)
    )
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    ticks = [step * 10.0**power for power in powers for step in steps]
    return Axis(low, high, LEFT, RIGHT, [tick for tick in ticks if low <= tick <= high], is_logarithmic=True)


def _score_axis(scores: list[float]) -> Axis:
    step = next(step for step in (0.01, 0.02, 0.05, 0.1, 0.2) if max(scores) - min(scores) <= 8 * step)
    first, last = math.floor(min(scores) / step - 0.3), math.ceil(max(scores) / step + 0.3)
    ticks = [round(place * step, 2) for place in range(first, last + 1)]
    return Axis(ticks[0], ticks[-1], BOTTOM, TOP, [tick for tick in ticks if 0 <= tick <= 1])
