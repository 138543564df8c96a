"""Up to which severity each claim holds, and the same in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fieldsight.decision.policy import Policy
from fieldsight.evaluation.metrics import Measurement
from fieldsight.evaluation.promises import judge_goal
from fieldsight.findings import some_of
from fieldsight.images.corruptions import Condition
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.robustness.results import Limit

TOLERANCE = 0.05
NAMED = 4  # corruptions in each part of a sentence


@dataclass(frozen=True)
class Claim:
    text: str
    merit: Callable[[Measurement], float | None]  # higher is better
    least: float


def limits(
    policy: Policy, rows: LabelledPredictions, clean: Measurement, found: dict[Condition, Measurement]
) -> list[Limit]:
    """The model's promises, then two claims that any model should keep. Measured values decide."""
    results = []
    for claim in _claims(policy, rows, clean):
        reached, broken = dict.fromkeys((condition.name for condition in found), 0), set()
        for condition in sorted(found, key=lambda condition: condition.severity):
            merit = claim.merit(found[condition])
            # With no automatic decision left, none is wrong.
            if merit is not None and merit < claim.least - 1e-9:
                broken.add(condition.name)
            elif condition.name not in broken:
                reached[condition.name] = condition.severity
        results.append(Limit(claim.text, reached))
    return results


def in_words(limit: Limit, severities: Sequence[int]) -> str:
    first, last = min(severities), max(severities)
    reached = sorted(limit.holds_up_to.items(), key=lambda entry: entry[1])
    at_once = [spoken(name) for name, severity in reached if not severity]
    partly = [f"{spoken(name)} {severity}" for name, severity in reached if 0 < severity < last]
    always = [spoken(name) for name, severity in reached if severity == last]
    parts = [
        f"{opening} {some_of(names, NAMED)}"
        for opening, names in (
            ("holds up to", partly),
            (f"breaks at severity {first} of", at_once),
            (f"holds through severity {last} of", always),
        )
        if names
    ]
    return f"The claim that {limit.claim} {'. It '.join(parts)}."


def spoken(name: str) -> str:
    return name.replace("_", " ").replace("jpeg", "JPEG").replace("gaussian", "Gaussian")


def _claims(policy: Policy, rows: LabelledPredictions, clean: Measurement) -> list[Claim]:
    def promised(place: int, sign: int, found: Measurement) -> float | None:
        goal = judge_goal(policy, rows, found)[0]
        value = goal.promises[place].measured.value if goal else None
        return None if value is None else sign * value

    def figure(name: str, sign: int, found: Measurement) -> float | None:
        value = found.overall[name].estimate.value
        return None if value is None else sign * value

    claims = []
    for place, promise in enumerate(policy.promises):
        sign = -1 if promise.is_ceiling else 1
        merit = partial(promised, place, sign)
        if (start := merit(clean)) is None:
            continue
        # A sample can miss the target while still clean; then only a further fall counts.
        least = min(start, sign * promise.target)
        missed = (
            "" if least == sign * promise.target else f" (as when clean; the goal is {promise.target:.0%})"
        )
        claims.append(Claim(promise.claim(sign * least) + missed, merit, least))
    for name, sign, text in (
        ("macro_recall", 1, "macro recall stays within {:.0f} points of its clean {:.1%}"),
        ("wrong_auto_rate", -1, "wrong automatic decisions stay within {:.0f} points of their clean {:.1%}"),
    ):
        start = figure(name, sign, clean) or 0
        claims.append(
            Claim(text.format(100 * TOLERANCE, abs(start)), partial(figure, name, sign), start - TOLERANCE)
        )
    return claims
