"""Fine-tuning in stages against a deadline. Only `Examples.fitted` moves the weights."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fieldsight.arrays import Floats
from fieldsight.errors import FieldsightError
from fieldsight.nets.export import traced
from fieldsight.parallel import batched, usable_cores
from fieldsight.progress import announce
from fieldsight.storage import remove, written_whole
from fieldsight.training.examples import Examples
from fieldsight.training.feeding import Copy, Feeder
from fieldsight.training.losses import label_loss, mask_loss, teacher_loss
from fieldsight.training.story import Point
from fieldsight.training.tunable import Tunable

BATCH, WEIGHT_DECAY, WARM_UP = 32, 0.05, 0.1
WHOLE_BATCH_UP_TO = 224  # px; beyond, the gradients of every layer would take gigabytes
CHECKPOINT_SECONDS = 20
TRIAL_FROM_SECONDS = 60  # shorter runs would not win back the trial of layouts

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Stage:
    name: str
    rates: dict[str, float]  # for the parts that learn
    epochs: int  # at most
    share: float  # of the time that is left, at most
    looks: int  # at the hold-out, for the learning curve


# In the folds of three sets, tuning the tail beat tuning everything in the same time, so that comes last.
STAGES = (
    Stage("a head that pools over patches", {"head": 2e-3}, 2, 0.04, 1),
    Stage("fine-tuning the last stages", {"head": 2e-3, "tail": 1e-3}, 40, 1.0, 6),
    Stage("fine-tuning everything", {"head": 3e-4, "tail": 2e-4, "trunk": 1e-4}, 20, 1.0, 3),
)
LEAST_STAGE_SHARE = 0.1  # of the whole time; with less left, no further stage begins


@dataclass(frozen=True)
class Trained:
    stage: str
    weights: Weights
    logits: Floats  # of the hold-out, with the remedy's shift undone
    seconds: float


def best_device() -> torch.device:
    return torch.device(
        "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    )


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Training:
    def __init__(
        self, backbone: str, examples: Examples, checkpoint: Path | None = None, batch: int = BATCH
    ) -> None:
        self.examples, self.checkpoint, self.batch = examples, checkpoint, batch
        self.device = best_device()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(examples.seed)
            self.network = Tunable(backbone, examples.preprocess.width, examples.classes, examples.normal).to(
                self.device
            )
        self._use(torch.channels_last, bf16=False)
        self.curve: list[Point] = []
        self.resumed_at = 0
        self.diverged = False
        # All that a checkpoint needs besides the weights.
        self._state: dict[str, Any] = {
            "stage": 0,
            "progress": 0.0,
            "step": 0,
            "optimiser": None,
            "finished": [],
            "curve": [],
        }

    def run(self, deadline: float, loss_of: Callable[[Floats], float]) -> list[Trained]:
        """The network after each stage that there was time for. `deadline` is on `time.monotonic`."""
        threads, state = torch.get_num_threads(), self._state
        torch.set_num_threads(min(threads, usable_cores()))
        self._resume()
        whole = deadline - time.monotonic()
        folder = self.checkpoint and self.checkpoint.parent
        with (
            closing(Feeder(self.examples, self.network, folder)) as self._feeder,
            torch.random.fork_rng([self.device] * (self.device.type == "cuda")),
        ):
            if whole > TRIAL_FROM_SECONDS and len(self.examples.fitted) > 4 * self.batch:
                self._choose_layout()
            for stage in STAGES[state["stage"] :]:
                start = time.monotonic()
                if self.diverged or (state["finished"] and deadline - start < LEAST_STAGE_SHARE * whole):
                    break
                logits = self._train(
                    stage, start + (deadline - start) * stage.share * (1 - state["progress"]), loss_of
                )
                if logits is not None:
                    state["finished"].append(
                        (stage.name, self._weights(), torch.from_numpy(logits), time.monotonic() - start)
                    )
                state.update(stage=state["stage"] + 1, progress=0.0, optimiser=None)
        torch.set_num_threads(threads)
        if self.checkpoint:
            remove(self.checkpoint)
        self.curve = [Point(*point) for point in state["curve"]]
        return [
            Trained(name, weights, logits.numpy(), seconds)
            for name, weights, logits, seconds in state["finished"]
        ]

    def graph(self, weights: Weights | None = None) -> bytes:
        """ONNX, from `image` to `logits`, with the remedy's shift undone."""
        network = copy.deepcopy(self.network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        network.load_state_dict(weights or self._weights())
        network.whole[-1].bias.data -= torch.from_numpy(np.log(self.examples.class_weights)).float()
        size = self.examples.preprocess
        return traced(
            network, torch.zeros(2, size.height, size.width, 3, dtype=torch.uint8), ["image"], ["logits"]
        )

    def _train(self, stage: Stage, deadline: float, loss_of: Callable[[Floats], float]) -> Floats | None:
        """The hold-out's logits at the stage's end.

        If the loss stops being finite, those of the last look.
        """
        state, parts, rows = self._state, self.network.parts(), len(self.examples.fitted)
        groups = [
            {"params": [p for module in parts[part] for p in module.parameters()], "peak": rate}
            for part, rate in stage.rates.items()
        ]
        optimiser = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        if state["optimiser"]:
            optimiser.load_state_dict(state["optimiser"])
        steps, saved = max(stage.epochs * rows / self.batch, 1), time.monotonic()
        begun, first = saved, state["progress"]
        losses: list[float] = []
        logits, last_good = None, self._weights()
        while state["progress"] < 1:
            start, progress = time.monotonic(), state["progress"]
            rate = min((progress + 1 / steps) / WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
            for group in optimiser.param_groups:
                group["lr"] = rate * group["peak"]
            optimiser.zero_grad()
            loss = self._loss(stage, state["step"])
            torch.autograd.backward(loss)
            optimiser.step()
            losses.append(loss.item())
            # The schedule runs by steps or by the clock, whichever is faster, so it always ends cooled down.
            now = time.monotonic()
            by_clock = (1 - progress) * (now - start) / max(deadline - start, 1e-9)
            state.update(step=state["step"] + 1, progress=min(1.0, progress + max(1 / steps, by_clock)))
            announce(
                f"Training: {stage.name}, in seconds",
                round(now - begun),
                round((now - begun) / (state["progress"] - first) * (1 - first)),
            )
            if int(state["progress"] * stage.looks) > int(progress * stage.looks) or not math.isfinite(
                losses[-1]
            ):
                looked = self._held_out_logits(stage)
                if not (math.isfinite(losses[-1]) and np.isfinite(looked).all()):
                    self.diverged = True
                    self.network.load_state_dict(last_good)
                    break
                logits, last_good = looked, self._weights()
                state["curve"].append(
                    (state["step"] * self.batch / rows, float(np.mean(losses)), loss_of(looked))
                )
                losses.clear()
            if now - saved > CHECKPOINT_SECONDS and state["progress"] < 1:
                self._save(optimiser)
                saved = now
        return logits

    def _loss(self, stage: Stage, step: int) -> Tensor:
        examples, copies = self.examples, self.examples.batch(step, self.batch)
        if "trunk" in stage.rates and examples.preprocess.width > WHOLE_BATCH_UP_TO:
            copies = copies[::2]
        rows = [row for row, _ in copies]
        torch.manual_seed(
            int(np.random.SeedSequence([examples.seed, step]).generate_state(1)[0])
        )  # for dropout
        for part, modules in self.network.parts().items():
            for module in modules:
                module.train(part in stage.rates).requires_grad_(part in stage.rates)
        logits, patches, marks = self._forward(stage, copies)
        labels, weights = (
            torch.from_numpy(examples.labels[rows]).to(self.device),
            self._on_device(examples.class_weights),
        )
        loss = label_loss(logits, labels, examples.remedy, weights)
        if examples.has_masks and patches is not None and examples.normal is not None:
            loss = loss + mask_loss(patches.float(), marks, labels, examples.normal)
        if examples.teacher is not None:
            loss = loss + teacher_loss(logits, self._on_device(examples.teacher[rows]) + weights.log())
        return loss

    def _forward(self, stage: Stage, copies: list[Copy]) -> tuple[Tensor, Tensor | None, Tensor]:
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16):
            features, marks = (self._feeder.fresh if "trunk" in stage.rates else self._feeder.cached)(copies)
            logits, patches = self.network.from_trunk(features.contiguous(memory_format=self.layout))
        return logits.float(), patches, marks

    @torch.no_grad()
    def _held_out_logits(self, stage: Stage) -> Floats:
        self.network.eval()
        blocks: Iterator[list[Copy]] = batched(
            ((row, 0) for row in self.examples.held_out.tolist()), self.batch
        )
        logits = torch.cat([self._forward(stage, copies)[0] for copies in blocks])
        return logits.cpu().numpy() - np.log(self.examples.class_weights)

    def _choose_layout(self) -> None:
        """Time a step in each memory layout, and in bf16 where the hardware has it."""
        weights = self._weights()

        def seconds(choice: tuple[torch.memory_format, bool]) -> float:
            self._use(*choice)
            for _ in range(2):  # the first warms up
                start = time.perf_counter()
                loss = self._loss(STAGES[1], 0)
                torch.autograd.backward(loss)
                loss.item()
            return time.perf_counter() - start

        layouts, precisions = (torch.channels_last, torch.contiguous_format), {False, _has_bf16(self.device)}
        self._use(*min(product(layouts, precisions), key=seconds))
        self.network.load_state_dict(weights)

    def _use(self, layout: torch.memory_format, bf16: bool) -> None:
        self.layout, self.bf16 = layout, bf16
        self.network.to(memory_format=layout)

    def _on_device(self, values: Floats) -> Tensor:
        return torch.from_numpy(values).to(self.device, torch.float32)

    def _weights(self) -> Weights:
        return {name: values.to("cpu", copy=True) for name, values in self.network.state_dict().items()}

    def _save(self, optimiser: torch.optim.Optimizer) -> None:
        if self.checkpoint:
            # A full disk costs only the chance to resume.
            with suppress(FieldsightError, RuntimeError), written_whole(self.checkpoint) as partial:
                torch.save((self._weights(), self._state | {"optimiser": optimiser.state_dict()}), partial)

    def _resume(self) -> None:
        if self.checkpoint and self.checkpoint.exists():
            with suppress(Exception):  # a damaged file can raise anything, and only means a fresh start
                weights, state = torch.load(self.checkpoint, "cpu", weights_only=True)
                self.network.load_state_dict(weights)
                self._state.update(state)
                self.resumed_at = state["step"]
