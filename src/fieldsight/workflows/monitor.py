from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fieldsight.cluster import spreading
from fieldsight.drift.observations import OBSERVATION, Observations, is_usable, observe, with_decisions
from fieldsight.drift.reference import REFERENCE_FILE, Reference
from fieldsight.drift.results import CameraStatus, Monitoring
from fieldsight.drift.sample import FieldFigures, Sample, field_figures
from fieldsight.drift.signals import LEAST_GROUPS
from fieldsight.drift.streams import Stream
from fieldsight.drift.trends import trends
from fieldsight.drift.watching import LEAST_IMAGES, WINDOWS, Watched, budget_of_look, watch, with_images
from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, counted, some_of
from fieldsight.images.formats import MAX_MEGAPIXELS, files_in
from fieldsight.names import name_key
from fieldsight.paths import StrPath, flattened, shown
from fieldsight.predictions.decisions import ANOMALOUS, UNCERTAIN
from fieldsight.progress import tracked
from fieldsight.project.history import History, Totals, written_time
from fieldsight.project.models import DEFAULT_PROJECT, model_folder, project_of_model
from fieldsight.project.reviews import DISPUTED, OPEN_STATES, Case, Reviews, weighted
from fieldsight.report.monitoring import camera_name, monitor_page
from fieldsight.runtime.card import Card, read_card
from fieldsight.storage import output_file, write_text, written_whole

LARGEST_WINDOW = 5000  # twins are found among all pairs
NEWEST_LABELS = 2000
MOST_CAMERAS = 32
SILENT_SECONDS = 7 * 24 * 3600  # a camera that is this far behind the others has been taken down
PERIODS, LEAST_PER_PERIOD, MOST_PER_PERIOD = 48, 20, 300
SHOWN_IMAGES = 8
PROMISE_BUDGET = 0.25  # of the false-alarm rate, where the model has a promise


@spreading
def monitor(
    *given: StrPath | Iterable[StrPath],
    paths: Iterable[StrPath] = (),
    project: StrPath = DEFAULT_PROJECT,
    model: StrPath | None = None,
    window: int | None = None,
    report: StrPath | None = None,
    max_megapixels: float = MAX_MEGAPIXELS,
    ray: str | None = None,
) -> Monitoring:
    """Compare the latest logged decisions, or these images, with those that the model was calibrated on."""
    listed = flattened([*given, paths])
    if window is not None and not LEAST_IMAGES <= window <= LARGEST_WINDOW:
        raise FieldsightError(f"--window takes {LEAST_IMAGES} to {LARGEST_WINDOW:,} images, not {window}.")
    target = None if report is None else output_file(report, (".html",), "--report")
    folder = model_folder(project, model, for_the_field=True)
    home = project_of_model(project, folder)
    if listed:
        result = monitor_files(home, folder, listed, window, max_megapixels)
    else:
        result = monitor_log(home, folder, window)
        if not History(home).count():
            raise FieldsightError(
                f"{home} has no logged decisions. Run fieldsight serve or predict --log, or give images."
            )
    if target is None and not home.is_dir():  # a model folder on its own
        return result
    target = target or home / "reports" / "monitor.html"
    write_text(target, monitor_page(result))
    return replace(result, report=shown(target))


def monitor_log(project: Path, folder: Path, window: int | None = None) -> Monitoring:
    card, history, reviews = read_card(folder), History(project), Reviews(project)
    reference, totals = _reference(project, folder, card), history.totals(card.id)
    decisions, windows = sum(total.decisions for total in totals), (window,) if window else WINDOWS
    cameras, findings = _cameras_to_test(totals)
    budget = (1 - PROMISE_BUDGET * bool(card.policy.promises)) / (2 if cameras else 1)

    latest = history.latest(card.id, None, max(windows))
    watched = watch(
        reference, latest, card.classes, budget=budget * budget_of_look(decisions), windows=windows
    )
    if not watched:
        findings.append(_too_few(card, latest, history.models()))
    for total in cameras:
        stream = history.latest(card.id, total.camera, max(windows))
        own_budget = budget / len(cameras) * budget_of_look(total.decisions)
        watched += watch(
            reference, stream, card.classes, budget=own_budget, windows=windows, camera=total.camera
        )
    suspects = sorted({number for found in watched for number in found.suspects})
    pictures = {case.number: shown(case.picture) for case in reviews.among(suspects)}

    first, last = min((t.first for t in totals), default=0), max((t.last for t in totals), default=0)
    edges = np.linspace(first, last + 1, _period_count(decisions) + 1).astype(int).tolist()
    field, field_findings = _field(reviews.sample(card.id, NEWEST_LABELS), card, reference)
    drifting = {found.signal.camera for found in watched if found.signal.drift}
    return replace(
        _result(card, reference, watched, pictures, history.periods(card.id, edges, MOST_PER_PERIOD)),
        decisions=decisions,
        cameras=[
            CameraStatus(
                t.camera,
                t.decisions,
                t.reviews / t.decisions,
                written_time(t.last_time),
                t.camera in drifting,
            )
            for t in cameras
        ],
        field=field,
        findings=[*findings, *_cautions(reference, latest), *field_findings],
    )


def monitor_files(
    project: Path, folder: Path, paths: list[str], window: int | None, max_megapixels: float
) -> Monitoring:
    """One look at one window."""
    card, files = read_card(folder), list(files_in(paths))
    reference = _reference(project, folder, card)
    chosen = files[-window:] if window else files[:: -(-len(files) // LARGEST_WINDOW)]
    count = len(chosen)
    stream = Stream(
        np.arange(count),
        np.full(count, np.nan),
        np.full(count, "", object),
        _observed(folder, chosen, max_megapixels),
    )
    places = {name_key(name): place for place, name in enumerate(card.classes)}
    folders = [[places.get(name_key(part), -1) for part in Path(file).parts[:-1]] for file in chosen]
    by_class = np.array([max(found, default=-1) for found in folders])
    watched = watch(reference, stream, card.classes, windows=(count,), sorted_by=by_class)
    if not watched:
        raise FieldsightError(
            f"It takes {LEAST_IMAGES} readable images to judge drift, and there are "
            f"{int(is_usable(stream.observations).sum())}. Give more."
        )
    findings = _cautions(reference, stream)
    if count < len(files) and not window:
        findings.append(
            Finding("thinned", f"Of {len(files):,} images, {count:,} evenly spaced ones were checked.")
        )
    periods = [stream.take(rows) for rows in np.array_split(np.arange(count), _period_count(count))]
    result = _result(card, reference, watched, dict(enumerate(map(shown, chosen))), periods)
    return replace(result, decisions=count, findings=findings)


def _result(
    card: Card, reference: Reference, watched: list[Watched], pictures: dict[int, str], periods: list[Stream]
) -> Monitoring:
    signals = [with_images(found, pictures, SHOWN_IMAGES) for found in watched]
    return Monitoring(
        model=card.id,
        drift=any(signal.drift for signal in signals),
        signals=sorted(signals, key=lambda signal: (signal.p_value, -signal.effect)),
        reference_images=len(reference.groups),
        reference_groups=reference.group_count,
        trends=trends(reference, periods, card.classes),
    )


def _period_count(images: int) -> int:
    return max(1, min(PERIODS, images // LEAST_PER_PERIOD))


def _reference(project: Path, folder: Path, card: Card) -> Reference:
    """The model's own, or for a model that has none, one made from its project's images."""
    own = folder / REFERENCE_FILE
    reference = (Reference.read(own) if own.exists() else _made_reference(project, folder, card)).under(card)
    if reference.group_count < LEAST_GROUPS:
        raise FieldsightError(
            f"{card.id} was calibrated on {counted(reference.group_count, 'group')} of images, and it takes "
            f"{LEAST_GROUPS} to know how much they vary. Run fieldsight recalibrate DATA on more."
        )
    return reference


def _made_reference(project: Path, folder: Path, card: Card) -> Reference:
    from fieldsight.workflows.held_out import calibration_images

    cached = project / "cache" / f"{card.id}-{REFERENCE_FILE}"
    with suppress(FieldsightError):  # it is missing or damaged
        return Reference.read(cached)
    images, limit = calibration_images(project, folder, card)
    reference = Reference.of(_observed(folder, images["path"], limit), images)
    with suppress(FieldsightError), written_whole(cached) as partial:  # the project may be read-only
        reference.write(partial)
    return reference


def _observed(folder: Path, files: list[str], max_megapixels: float) -> Observations:
    from fieldsight.runtime.model import load  # the log can be judged without a runtime

    model = load(folder)
    batches = model.run(tracked(files, "Scoring", len(files)), max_megapixels)
    return np.concatenate([with_decisions(observe(batch), model.decide(batch)) for batch in batches])


def _cameras_to_test(totals: list[Totals]) -> tuple[list[Totals], list[Finding]]:
    if len(totals) < 2:  # a lone camera is the whole stream
        return [], []
    active = [total for total in totals if totals[0].last_time - total.last_time < SILENT_SECONDS]
    tested = [total for total in active if total.decisions >= LEAST_IMAGES][:MOST_CAMERAS]
    named = {total.camera for total in tested}
    if len(tested) == len(totals):
        return tested, []
    others = some_of(camera_name(total.camera) for total in totals if total.camera not in named)
    message = (
        f"Not tested on their own: {others}. That takes {LEAST_IMAGES} decisions, one within a week of the "
        f"newest, and a place among the {MOST_CAMERAS} latest cameras."
    )
    return tested, [Finding("cameras_not_tested", message)]


def _field(drawn: list[Case], card: Card, reference: Reference) -> tuple[FieldFigures | None, list[Finding]]:
    cases, weights, complete = weighted(drawn)
    waiting = sum(case.label is None and case.state in OPEN_STATES for case in drawn)
    if not cases:
        message = (
            f"Accuracy in the field is unknown: the random sample has {counted(waiting, 'image')} waiting "
            "and none labelled. Label them on the review page."
        )
        return None, [Finding("no_field_labels", message)]
    findings = []
    if not complete:
        message = (
            "The random sample has labels for only one of automatic and doubtful decisions, so most field "
            "figures are undefined. Label the rest on the review page."
        )
        findings.append(Finding("sample_incomplete", message))
    if disputed := sum(case.state == DISPUTED for case in drawn):
        message = (
            f"Reviewers disagree on {counted(disputed, 'image')} of the random sample. Such images are often "
            "hard, so the figures may be too high until a third person decides."
        )
        findings.append(Finding("sample_disputed", message))
    found = np.frombuffer(b"".join(case.observation for case in cases), OBSERVATION)
    related = reference.twins(found)
    for column in map(name_key, card.training.group_columns):
        stated = np.array([case.metadata.get(column, "") for case in cases])
        codes = np.unique(stated, return_inverse=True)[1]
        related |= (codes == codes[:, None]) & (stated != "")
    normal = None if card.normal is None else card.classes.index(card.normal)
    places = {name_key(name): place for place, name in enumerate(card.classes)}
    # To a detector, every label but the good one is the same answer.
    unknown = card.classes.index(ANOMALOUS) if card.is_detector else -1
    truth = np.array([places.get(name_key(case.label or ""), unknown) for case in cases])
    uncertain = np.array([case.answer["reason"] == UNCERTAIN for case in cases])
    sample = Sample(found, truth, uncertain, weights, related)
    return field_figures(
        sample,
        card.classes,
        normal,
        card.policy.promises,
        waiting=waiting,
        complete=complete,
        budget=PROMISE_BUDGET,
    ), findings


def _too_few(card: Card, latest: Stream, models: list[str]) -> Finding:
    others = [model for model in models if model != card.id]
    return Finding(
        "too_few_decisions",
        f"Drift cannot be judged yet: it takes {LEAST_IMAGES} readable images, and {card.id} has logged "
        f"{int(is_usable(latest.observations).sum())}."
        + (f" The log also has decisions of {some_of(others)}; --model shows them." if others else ""),
    )


def _cautions(reference: Reference, stream: Stream) -> list[Finding]:
    usable, findings = stream.observations[is_usable(stream.observations)], []
    if unreadable := len(stream) - len(usable):
        message = f"{unreadable:,} of the latest {counted(len(stream), 'image')} could not be read or tested."
        findings.append(Finding("unreadable", message))
    newest = usable[-LEAST_IMAGES:]
    if len(newest) == LEAST_IMAGES and reference.twins(newest).mean() > 0.5:
        message = (
            f"Most of the latest {LEAST_IMAGES} images show one scene, and count as one. If the line is not "
            "standing, check the camera."
        )
        findings.append(Finding("one_scene", message))
    if reference.group_count < LEAST_IMAGES:
        message = (
            f"The model was calibrated on only {counted(reference.group_count, 'group')} of images, so only "
            "large changes can be told from chance. fieldsight recalibrate DATA on more images sharpens this."
        )
        findings.append(Finding("small_reference", message))
    return findings
