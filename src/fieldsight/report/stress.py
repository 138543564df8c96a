"""A stress test in words, and as a page."""

from collections.abc import Iterable

from fieldsight.arrays import Pixels
from fieldsight.evaluation.results import Metrics
from fieldsight.findings import counted
from fieldsight.images.decode import decode
from fieldsight.report.pages import templates
from fieldsight.report.thumbnails import data_url, jpeg, viewable
from fieldsight.report.wording import METRIC_NAMES, percent
from fieldsight.robustness.figures import FALLS_WHEN_WORSE
from fieldsight.robustness.limits import in_words, spoken
from fieldsight.robustness.results import Stress
from fieldsight.stats.estimates import Estimate

FIGURE_NAMES = METRIC_NAMES | {"unfamiliar_rate": "unfamiliar", "wrong_auto_rate": "wrong and automatic"}
PICTURE_SIDE = 208


def points(drop: Estimate) -> str:
    """A drop as a change, in percentage points."""
    if drop.value is None or drop.low is None or drop.high is None:
        return "undefined"
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(
        *(round(-100 * end, 1) + 0 for end in (drop.value, drop.high, drop.low))
    )


def stress_verdict(stress: Stress) -> list[str]:
    sentences = [in_words(limit, [found.severity for found in stress.corruptions]) for limit in stress.limits]
    if stress.corruptions:
        worst = max(stress.corruptions, key=lambda found: _value(found.metrics, "wrong_auto_rate"))
        if _value(worst.metrics, "wrong_auto_rate"):
            sentences.append(
                f"The most errors slip past review under {spoken(worst.name)} {worst.severity}: "
                f"{percent(worst.metrics['wrong_auto_rate'])} of images are wrong and automatic."
            )
    for column in dict.fromkeys(found.column for found in stress.held_out):
        held = [found for found in stress.held_out if found.column == column]
        hardest = max(held, key=lambda found: _value(found.drop, "macro_recall"))
        clear = sum((found.drop["macro_recall"].low or 0) > 0 for found in held)
        sentences.append(
            f"Holding out each {column} lowers macro recall by more than chance for {clear} of {len(held)}. "
            f'It fares worst on "{hardest.value}": {percent(hardest.metrics["macro_recall"])}, a change of '
            f"{points(hardest.drop['macro_recall'])} points from a mixed split."
        )
    return sentences


def about_sample(stress: Stress) -> str:
    whole = counted(stress.validation_images, "validation image")
    which = (
        f"All {whole}"
        if stress.images == stress.validation_images
        else f"{stress.images:,} of {whole}, stratified by class"
    )
    return (
        f"{which}, in {counted(stress.groups, 'group')}, corrupted at {stress.size[0]}x{stress.size[1]} px."
    )


def stress_page(stress: Stress, pictures: Iterable[Pixels]) -> str:
    """`pictures` shows one image clean, and then under each of the corruptions."""
    places = ["clean", *((found.name, found.severity) for found in stress.corruptions)]
    figures = [name for name, figure in stress.clean.items() if figure.value is not None]
    return (
        templates()
        .get_template("stress.html")
        .render(
            title=f"Model {stress.model}: stress",
            stress=stress,
            sample=about_sample(stress),
            names=FIGURE_NAMES,
            worse={name: 1 if name in FALLS_WHEN_WORSE else -1 for name in figures},
            pictures={place: _inline(pixels) for place, pixels in zip(places, pictures, strict=False)},
            points=points,
            percent=percent,
            spoken=spoken,
        )
    )


def _value(figures: Metrics, name: str) -> float:
    return figures[name].value or 0


def _inline(pixels: Pixels) -> str:
    return data_url(jpeg(viewable(decode(pixels), PICTURE_SIDE), 80))
