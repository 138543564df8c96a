"""The search for the best backbone within a latency budget, under a clock.

Timing is cheap and scoring is not. So each network is first timed to find the largest size that fits;
those are scored on a few hundred training images; and only the promising ones on all of them.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from fieldsight.errors import FieldsightError
from fieldsight.findings import Finding, counted
from fieldsight.methods.classifier import MAX_CENTRES, flipped_views
from fieldsight.methods.job import Network
from fieldsight.methods.trials import ALLOWED_LOSS, REFUSED, SCORED_IMAGES, Bench, Trial
from fieldsight.nets.catalogue import CATALOGUE, Backbone, Entry, entry_for
from fieldsight.progress import announce

HEADROOM = 0.85  # of the budget; the median of one model moves by about a tenth from run to run
FIRST_ROUND_IMAGES = 480
FIRST_ROUND_SHARE = 0.65  # of the time for choosing
QUICK_SECONDS, QUICK_NETWORKS = 45, 3
SCALINGS = ((1.0, 0.5), (0.5, 1.0))  # depth and width: a pruned network and a distilled one
HEAD_SECONDS, SHIPPING_SECONDS = 16, 4  # on two cores, for the largest head
FASTER = 0.95  # int8 must save more time than a timing is uncertain
FINALISTS = 3
RECOVERY_PASSES = 4000  # training a scaled network takes as long as extracting this many images' features
LOSSY, TOO_SLOW = "int8 loses a point or more", "too slow to fit within --time"


@dataclass(frozen=True)
class Candidate:
    name: str
    backbone: str
    size: int
    depth: float
    width: float
    lean: bool
    precision: str
    latency_ms: float
    score: float  # macro recall in group folds inside train
    accuracy: float
    images: int  # that it was scored on; fewer than the others' if it was dropped early
    pareto: bool  # no candidate is both as fast and as good, and better in one
    chosen: bool
    ruled_out: str | None


@dataclass(frozen=True)
class Outcome:
    network: Network
    candidates: list[Candidate]  # fastest first


class Race:
    """The winner must be fitted by the `deadline`, on the monotonic clock. With none, the race is quick."""

    def __init__(self, bench: Bench, budget_ms: float, deadline: float | None = None) -> None:
        self._bench, self._job, self._budget_ms = bench, bench.job, budget_ms
        self._is_quick, self._started = deadline is None, time.monotonic()
        self._deadline = deadline or self._started + QUICK_SECONDS
        self._all = min(len(self._job.train.dataset), SCORED_IMAGES)
        self._few = FIRST_ROUND_IMAGES if self._all > 1.5 * FIRST_ROUND_IMAGES else self._all
        self._images: dict[Trial, int] = {}  # that each entrant has been scored on
        self._others: list[Backbone] = []  # they fill in the plot if there is time
        self._reference: tuple[float, float] | None = None  # GMACs of the first network, and its time
        self._findings: list[Finding] = []

    def run(self) -> Outcome:
        self._first_round()
        self._second_round()
        winner, bench = self._leader(), self._bench
        front = self._front()
        candidates = [self._candidate(trial, trial in front, trial is winner) for trial in self._images]
        network = replace(bench.network(winner), findings=[*self._verdict(winner), *self._findings])
        return Outcome(network, sorted(candidates, key=lambda candidate: candidate.latency_ms))

    def _first_round(self) -> None:
        lean = not self._fits(self._bench.exact(Backbone(next(self._lines())[0].name)))
        for entry, depth, width in self._lines():
            line = Backbone(entry.name, 0, depth, width, lean)
            if self._images and self._is_late():
                advice = "fieldsight search" if self._is_quick else "A longer --time"
                message = f"The search ran out of time before {label(line)}. {advice} tries more."
                self._findings.append(Finding("search_cut_short", message))
                return
            try:
                self._enter_line(entry, line)
            except FieldsightError as error:
                if not self._images:
                    raise
                self._findings.append(
                    Finding("candidate_left_out", f"The search left out {label(line)}. {error}")
                )
        for backbone in [] if self._is_quick else self._others:
            if not self._is_late():
                self._enter(self._bench.exact(backbone))

    def _lines(self) -> Iterator[tuple[Entry, float, float]]:
        """Each network with its depth and width, the most promising first."""
        entries = [entry_for(self._job.backbone)] if self._job.backbone else CATALOGUE
        width = 1 - (self._job.prune or 0)
        yield from ((entry, 1.0, width) for entry in entries[:QUICK_NETWORKS])
        if not self._is_quick:
            yield from (
                (entries[0], depth, min(width, narrow))
                for depth, narrow in SCALINGS
                if depth < 1 or width == 1
            )
            yield from ((entry, 1.0, width) for entry in entries[QUICK_NETWORKS:])

    def _enter_line(self, entry: Entry, line: Backbone) -> None:
        """Enter the largest size that fits, in each precision."""
        bench, precision = self._bench, self._job.precision
        # Networks were trained at 224 px, so enlarging a small image helps that far and no further.
        sizes = [size for size in entry.sizes if size <= max(224, *bench.typical_image.shape[:2])]
        start = Backbone().size
        if self._reference:
            ms_at_224 = self._reference[1] * entry.gmacs / self._reference[0]
            if ms_at_224 * (sizes[0] / 224) ** 2 > 3 * self._budget_ms:
                return  # hopeless, even at three times the first network's MACs a second
            start = int(224 * math.sqrt(HEADROOM * self._budget_ms / ms_at_224))
        announce(f"Timing {label(line)}")
        timed = self._walk(lambda size: bench.untrained(replace(line, size=size)), sizes, start)
        self._reference = self._reference or (
            entry.gmacs * (timed.backbone.size / 224) ** 2,
            bench.latency_ms(timed),
        )
        training = RECOVERY_PASSES * bench.seconds_an_image(timed, 1)
        if line.is_scaled and self._images and not self._has_time(training):
            raise FieldsightError("Training it would take too long for --time.")
        exact = bench.exact(timed.backbone)
        if self._images and not line.is_scaled and bench.latency_ms(exact) > 1.5 * self._budget_ms:
            self._others.append(exact.backbone)
            return
        self._enter(exact)
        if not line.is_scaled:
            # The largest size is not always the best, and the next beyond the budget shows what it costs.
            place = sizes.index(exact.backbone.size)
            self._others += [
                replace(line, size=sizes[other])
                for other in (place - 3, place + 3)
                if 0 <= other < len(sizes)
            ]
        if precision == "int8" or (precision == "auto" and self._is_faster(bench.boldest(exact.backbone))):
            larger = [exact.backbone.size] if line.is_scaled else sizes
            self._enter(
                self._walk(lambda size: bench.boldest(replace(line, size=size)), larger, exact.backbone.size)
            )

    def _walk(self, make: Callable[[int], Trial], sizes: Sequence[int], start: int) -> Trial:
        """The largest size that fits, or else the fastest. Time grows at least with the size's root."""
        open_sizes, fitting, aim, tried = list(sizes), None, float(start), []
        while open_sizes and not (fitting and self._images and self._is_late()):
            size = min(open_sizes, key=lambda other: abs(other - aim))
            trial = make(size)
            tried.append(trial)
            room = self._budget_ms / self._bench.latency_ms(trial)
            aim = size * (HEADROOM * room) ** 0.7
            if self._fits(trial):
                fitting, open_sizes = trial, [other for other in open_sizes if size < other <= size * room**2]
            elif room > 1:
                # A near miss says little of the next size: resizing to some is quicker than to others.
                open_sizes.remove(size)
            else:
                open_sizes = [other for other in open_sizes if other < size]
        return fitting or min(tried, key=self._bench.latency_ms)

    def _enter(self, trial: Trial) -> None:
        if self._images and not self._has_time(self._seconds_to_score(trial, self._few)):
            return
        self._score(trial, self._few)

    def _second_round(self) -> None:
        """The best within the budget go first, then the rest of the front, for the plot."""
        bench = self._bench
        hopeful = sorted(
            filter(self._could_ship, self._images), key=lambda trial: bench.score(trial, self._few).log_loss
        )
        for trial in hopeful[: max(FINALISTS, len(hopeful) // 3)]:
            self._promote(trial)
        for trial in hopeful:
            if self._ruled_out(self._leader()) or self._images[self._leader()] < self._all:
                self._promote(trial)
        # More images raise every score, so the first round's front is the fair one to finish.
        for trial in [] if self._is_quick else self._front(self._few):
            self._promote(trial)

    def _promote(self, trial: Trial) -> None:
        needed = {trial, self._bench.exact(trial.backbone)}
        seconds = sum(
            self._seconds_to_score(each, self._all) for each in needed if self._images.get(each) != self._all
        )
        if seconds and not self._has_time(seconds):
            return
        self._score(trial, self._all)
        if self._job.precision == "int8" and self._is_lossy(trial):
            for careful in self._bench.rounded(self._bench.exact(trial.backbone)):
                self._score(careful, self._all)
                if not self._is_lossy(careful):
                    break

    def _score(self, trial: Trial, images: int) -> None:
        """int8 is judged against its float twin on the same images."""
        for each in dict.fromkeys([self._bench.exact(trial.backbone), trial]):
            announce(f"Scoring {label(each.backbone)} in {each.precision}")
            self._bench.latency_ms(each)
            self._bench.score(each, images)
            self._images[each] = max(images, self._images.get(each, 0))

    def _leader(self) -> Trial:
        """The best that may ship. Failing that the clock gives way, then the precision, then the budget."""
        if allowed := [trial for trial in self._images if not self._ruled_out(trial)]:
            return max(allowed, key=self._merit)
        sound = [trial for trial in self._images if not self._is_lossy(trial)]
        if fitting := [trial for trial in sound if self._fits(trial)]:
            soon = 1.2 * min(map(self._seconds_to_fit, fitting))
            asked = [trial for trial in fitting if self._ruled_out(trial) == TOO_SLOW]
            return max(
                [trial for trial in asked if self._seconds_to_fit(trial) <= soon] or asked or fitting,
                key=self._merit,
            )
        asked = [trial for trial in sound if self._job.precision in ("auto", trial.precision)]
        return min(asked or sound, key=self._bench.latency_ms)

    def _merit(self, trial: Trial) -> tuple[int, float, float]:
        score = self._bench.score(trial, self._images[trial])
        return score.images, score.macro_recall, -score.log_loss

    def _could_ship(self, trial: Trial) -> bool:
        return self._ruled_out(trial) in (None, LOSSY)

    def _ruled_out(self, trial: Trial) -> str | None:
        reasons = {
            "over the budget": self._bench.latency_ms(trial) > self._budget_ms,
            "too close to the budget": not self._fits(trial),
            "not the precision asked for": self._job.precision not in ("auto", trial.precision),
            "no faster than fp32": self._job.precision == "auto"
            and trial.precision == "int8"
            and not self._is_faster(trial),
            LOSSY: self._is_lossy(trial),
            # A tenth over is allowed, so that the estimate's noise cannot unseat a leader at the end.
            TOO_SLOW: not self._is_quick
            and 0.9 * self._seconds_to_fit(trial) > self._deadline - time.monotonic(),
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _fits(self, trial: Trial) -> bool:
        return self._bench.latency_ms(trial) <= HEADROOM * self._budget_ms

    def _is_faster(self, rounded: Trial) -> bool:
        return self._bench.latency_ms(rounded) < FASTER * self._bench.latency_ms(
            self._bench.exact(rounded.backbone)
        )

    def _is_lossy(self, trial: Trial) -> bool:
        return trial.precision == "int8" and self._bench.loss(trial, self._images[trial]) >= ALLOWED_LOSS

    def _is_late(self) -> bool:
        end = self._deadline - self._seconds_to_fit(self._leader())
        return time.monotonic() > self._started + FIRST_ROUND_SHARE * (end - self._started)

    def _has_time(self, seconds: float) -> bool:
        return time.monotonic() + seconds + self._seconds_to_fit(self._leader()) < self._deadline

    def _seconds_to_score(self, trial: Trial, images: int) -> float:
        return images * (self._bench.seconds_an_image(trial, 1) + 1e-3)

    def _seconds_to_fit(self, trial: Trial) -> float:
        if self._is_quick:
            return 0
        train = self._job.train.dataset
        head = HEAD_SECONDS * len(train) * min(len(train), MAX_CENTRES) / MAX_CENTRES**2
        # Validation, a fifth as many images, is scored too.
        return (
            1.2 * len(train) * self._bench.seconds_an_image(trial, flipped_views(train))
            + min(head, 3 * HEAD_SECONDS)
            + SHIPPING_SECONDS
        )

    def _front(self, images: int | None = None) -> list[Trial]:
        """By the scores on this many images, or by each one's latest."""
        bench = self._bench
        points = {
            trial: (bench.latency_ms(trial), bench.score(trial, images or latest).macro_recall)
            for trial, latest in self._images.items()
        }
        return [trial for trial, on in zip(points, pareto(list(points.values())), strict=True) if on]

    def _candidate(self, trial: Trial, on_front: bool, chosen: bool) -> Candidate:
        backbone, score = trial.backbone, self._bench.score(trial, self._images[trial])
        name = f"{label(backbone)} {trial.precision}"
        same = [
            other
            for other in self._images
            if (other.backbone, other.precision) == (backbone, trial.precision)
        ]
        return Candidate(
            name=name + (f", try {same.index(trial) + 1}" if same.index(trial) else ""),
            backbone=backbone.name,
            size=backbone.size,
            depth=backbone.depth,
            width=backbone.width,
            lean=backbone.lean,
            precision=trial.precision,
            latency_ms=self._bench.latency_ms(trial),
            score=score.macro_recall,
            accuracy=score.accuracy,
            images=score.images,
            pareto=on_front,
            chosen=chosen,
            ruled_out=self._ruled_out(trial),
        )

    def _verdict(self, winner: Trial) -> list[Finding]:
        ms, chosen = self._bench.latency_ms(winner), f"{label(winner.backbone)} in {winner.precision}"
        tried = counted(len(self._images), "candidate")
        if ms > self._budget_ms:
            findings = [
                Finding(
                    "nothing_fits",
                    f"Of {tried}, none meets {self._budget_ms:g} ms. The fastest, {chosen}, takes {ms:.3g}.",
                )
            ]
        else:
            recall = self._merit(winner)[1]
            findings = [
                Finding(
                    "searched",
                    f"Of {tried}, {chosen} did best within {self._budget_ms:g} ms: macro recall "
                    f"{recall:.3f} in folds of the training images.",
                )
            ]
        if winner.precision == "int8":
            findings.append(self._bench.int8_finding(winner, self._images[winner]))
        elif self._job.precision == "int8":
            findings.append(
                Finding(
                    REFUSED,
                    "No int8 candidate both met the budget and lost under a point, so the model is in fp32.",
                )
            )
        return findings


def pareto(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For each (milliseconds, score), whether no other is at least as good in both and better in one."""
    return [
        not any(other != point and other[0] <= point[0] and other[1] >= point[1] for other in points)
        for point in points
    ]


def label(backbone: Backbone) -> str:
    parts = {
        backbone.name.partition(".")[0]: True,
        f"distilled to depth {backbone.depth:g}": backbone.depth < 1,
        f"pruned to width {backbone.width:g}": backbone.width < 1,
        f"at {backbone.size} px": backbone.size,
    }
    return " ".join(part for part, applies in parts.items() if applies)
