"""What `monitor` found, in plain words and as a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from fieldsight.drift.results import Monitoring
from fieldsight.drift.sample import FieldPromise
from fieldsight.drift.trends import Trend
from fieldsight.drift.watching import Signal
from fieldsight.findings import counted, some_of
from fieldsight.report.pages import templates
from fieldsight.report.wording import METRIC_NAMES, percent

SIGNAL_NAMES = {
    "redness": "red against green",
    "blueness": "blue against green",
    "novelty": "distance from training",
    "score": "anomaly score",
    "review_rate": "review rate",
    "blank_frames": "blank frames",
    "class_shares": "class shares",
}
FIELD_NAMES = {**METRIC_NAMES, "overconfidence": "confidence minus accuracy"}
PICTURED_ALARMS = 4
# Okabe and Ito's colours, which the colour-blind can tell apart. The first is for all cameras.
COLOURS = ("#1c2430", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9")
LEFT, RIGHT, TOP, BOTTOM = 46, 298, 8, 128


@dataclass(frozen=True)
class Plot:
    title: str
    alarm: bool
    lines: list[tuple[str, list[tuple[float, float]]]]  # a colour, and points
    reference: float
    ticks: list[tuple[float, str]]
    ends: tuple[str, str]


def signal_name(name: str, label: str | None = None) -> str:
    return SIGNAL_NAMES.get(name, name) if label is None else f'share of "{label}"'


def camera_name(camera: str | None) -> str:
    return "all" if camera is None else camera or "no camera"


def movement(signal: Signal) -> str:
    if signal.value is None:
        return f"moved by {signal.effect:.1f} standard deviations"
    return f"{signal.reference:.3g} to {signal.value:.3g}"


def monitor_verdict(result: Monitoring) -> list[str]:
    """A few sentences, the most important first."""
    alarms = [signal for signal in result.signals if signal.drift]
    against = f"the {counted(result.reference_images, 'image')} that {result.model} was calibrated on"
    if alarms:
        cameras = [camera_name(camera.name) for camera in result.cameras if camera.drift]
        what = some_of(dict.fromkeys(signal_name(signal.name) for signal in alarms), 4)
        where = f" at {some_of(cameras)}" if cameras else ""
        sentences = [f"Drift{where}: the images differ from {against}, in {what}."]
    elif result.signals:
        sentences = [f"No drift: the images are like {against}."]
    else:
        sentences = ["There are too few decisions to judge drift."]
    if result.field is None:
        return sentences
    for promise in result.field.promises:
        sentences.insert(0 if promise.verdict == "broken" else len(sentences), _promise(promise))
    metrics = result.field.metrics
    return [
        *sentences,
        f"By {counted(result.field.images, 'image')} drawn at random and reviewed, accuracy in the field is "
        f"{percent(metrics['accuracy'])}, and {percent(metrics['auto_accuracy'])} when automatic.",
    ]


def monitor_page(result: Monitoring, *, served: bool = False, notices: Sequence[str] = ()) -> str:
    """`served` adds the links to the server's other pages."""
    alarms = [signal for signal in result.signals if signal.drift]
    pictured = sorted(alarms, key=lambda signal: (signal.camera is None, not signal.images))[:PICTURED_ALARMS]
    pictures = {}
    if paths := [path for signal in pictured for path in signal.images]:
        from fieldsight.report.thumbnails import inline_pictures

        pictures = inline_pictures(paths)
    cameras = [camera_name(line.camera) for line in result.trends[0].lines] if result.trends else []
    return (
        templates()
        .get_template("monitor.html")
        .render(
            title=f"Model {result.model} in the field",
            result=result,
            served=served,
            notices=notices,
            verdict=monitor_verdict(result),
            pictured=pictured,
            pictures=pictures,
            plots=[_plot(trend, alarms) for trend in result.trends if len(trend.numbers) > 1],
            legend=list(zip(cameras, COLOURS, strict=False)),
            names=FIELD_NAMES,
            signal_name=signal_name,
            camera_name=camera_name,
            movement=movement,
        )
    )


def _promise(promise: FieldPromise) -> str:
    outcome = {
        "holds": "holds",
        "open": "is neither confirmed nor contradicted yet",
        "doubtful": "is in doubt",
        "broken": "no longer holds",
    }[promise.verdict]
    return f"The promise that {promise.claim} {outcome}: {percent(promise.measured)} of {promise.images:,}."


def _plot(trend: Trend, alarms: Sequence[Signal]) -> Plot:
    values = [trend.reference, *(value for line in trend.lines for value in line.values if value is not None)]
    margin = 0.08 * (max(values) - min(values)) or 0.01
    low, high = min(values) - margin, max(values) + margin
    step = (RIGHT - LEFT) / (len(trend.numbers) - 1)

    def height(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low), 1)

    def moment(place: int) -> str:
        time = trend.times[place]
        if time is None:
            return f"image {trend.numbers[place] + 1:,}"
        return datetime.fromtimestamp(time, UTC).strftime("%d %b %H:%M UTC")

    return Plot(
        signal_name(trend.name, trend.label),
        any((signal.name, signal.label) == (trend.name, trend.label) for signal in alarms),
        [
            (
                colour,
                [
                    (round(LEFT + step * at, 1), height(v))
                    for at, v in enumerate(line.values)
                    if v is not None
                ],
            )
            for line, colour in zip(trend.lines, COLOURS, strict=False)
        ][::-1],
        height(trend.reference),
        [(height(value), f"{round(value, 3):.3g}") for value in (min(values), (low + high) / 2, max(values))],
        (moment(0), moment(-1)),
    )
