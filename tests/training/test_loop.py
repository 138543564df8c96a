import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import photo, save

from fieldsight.images.augment import pasted
from fieldsight.images.preprocess import Preprocess
from fieldsight.nets.catalogue import DEFAULT_BACKBONE
from fieldsight.runtime.session import Session
from fieldsight.training import loop
from fieldsight.training.examples import Examples
from fieldsight.training.losses import label_loss, mask_loss, teacher_loss

FITTED, HELD_OUT = 17, 9


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    labels = np.array([number % 3 == 0 for number in range(FITTED + HELD_OUT)], np.int64)
    paths, masks = [], []
    for number, label in enumerate(labels):
        pixels = photo(number, "spot" if label else "good", (64, 64))
        mask = 255 * (pixels != photo(number, "good", (64, 64))).any(axis=2).astype(np.uint8)
        paths.append(str(save(pixels, folder / f"{number}.png")))
        masks.append(str(save(mask, folder / f"{number}_mask.png")) if label else None)
    rows = np.split(np.arange(len(labels)), [FITTED])
    return Examples(
        paths, masks, labels, *rows, 2, 0, Preprocess(64, 64), 10, seed=1, remedy="oversample", flips=4
    )


@pytest.fixture(autouse=True)
def few_epochs(monkeypatch):
    monkeypatch.setattr(
        loop,
        "STAGES",
        tuple(
            replace(stage, epochs=epochs, share=1)
            for stage, epochs in zip(loop.STAGES, (2, 8, 1), strict=True)
        ),
    )


@pytest.fixture
def on_the_cpu(monkeypatch):
    """Where equal inputs give equal bits."""
    monkeypatch.setattr(loop, "best_device", lambda: torch.device("cpu"))


def trained(examples, checkpoint=None, seconds=1e5):
    training = loop.Training(DEFAULT_BACKBONE, examples, checkpoint, batch=8)
    return training, training.run(time.monotonic() + seconds, lambda logits: 0.0)


def same(first, second):
    return all(torch.equal(first.weights[name], second.weights[name]) for name in first.weights)


@pytest.mark.parametrize("bf16", [False, True])
def test_17_images_in_batches_of_8_train_and_the_graph_gives_the_same_answers(examples, bf16):
    training = loop.Training(DEFAULT_BACKBONE, examples, batch=8)
    if bf16 and not loop._has_bf16(training.device):
        pytest.skip("this hardware has no bf16")
    training.bf16 = bf16
    stages = training.run(time.monotonic() + 1e5, lambda logits: 0.0)
    assert training.device.type == "cuda" or not torch.cuda.is_available()
    assert [stage.logits.shape for stage in stages] == [(HELD_OUT, 2)] * 3
    assert stages[-1].logits.argmax(axis=1).tolist() == examples.labels[FITTED:].tolist()
    images = np.array([examples.copy(row, 0)[0] for row in examples.held_out])
    exported = Session(training.graph(stages[-1].weights), ["logits"]).run(images)[0]
    np.testing.assert_allclose(
        exported, stages[-1].logits, atol=0.2 if bf16 else 0.05, rtol=0.15 if bf16 else 0.02
    )


def test_seeds_fix_batches_and_augmentation(examples):
    def drawn(seed):
        seeded = replace(examples, seed=seed, paste=True, robust=True)
        copies = [copy for step in range(4) for copy in seeded.batch(step, 8)]
        return copies, b"".join(
            seeded.copy(row, 5)[0].tobytes() + seeded.copy(row, 11)[0].tobytes() for row in range(4)
        )

    assert drawn(1) == drawn(1)
    assert all(first != second for first, second in zip(drawn(1), drawn(2), strict=True))


def test_a_stopped_run_goes_on_where_it_stopped_and_held_out_labels_move_no_weight(
    examples, tmp_path, monkeypatch, on_the_cpu
):
    whole = trained(examples)[1]
    scrambled = replace(
        examples, labels=np.concatenate([examples.labels[:FITTED], np.ones(HELD_OUT, np.int64)])
    )
    loss, steps = loop.Training._loss, []

    def stopping(self, stage, step):
        steps.append(step)
        if len(steps) == 13:
            raise KeyboardInterrupt
        return loss(self, stage, step)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(loop.Training, "_loss", stopping)
    with pytest.raises(KeyboardInterrupt):
        trained(scrambled, tmp_path / "checkpoint.pt")
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 1e9)
    training, resumed = trained(scrambled, tmp_path / "checkpoint.pt")
    assert training.resumed_at == 12 == steps[13]
    assert all(same(*pair) for pair in zip(whole, resumed, strict=True))
    assert not same(whole[0], whole[1])
    assert not list(tmp_path.iterdir())


def test_a_loss_that_is_not_finite_leaves_the_last_good_weights(examples, monkeypatch, tmp_path):
    loss = loop.Training._loss
    monkeypatch.setattr(
        loop.Training,
        "_loss",
        lambda self, stage, step: loss(self, stage, step) * (np.nan if step == 12 else 1),
    )
    (tmp_path / "damaged.pt").write_bytes(b"half a checkpoint")
    training, stages = trained(examples, tmp_path / "damaged.pt")
    assert training.diverged and len(stages) == 2 and not training.resumed_at
    assert all(values.isfinite().all() for values in stages[-1].weights.values())


def test_a_deadline_that_has_passed_allows_one_step(examples):
    training, stages = trained(examples, seconds=0)
    assert len(stages) == 1 and training.curve[-1].epochs == 8 / FITTED


def test_oversampling_draws_each_class_by_the_root_of_its_size(examples):
    labels = np.repeat([0, 1], [900, 100])
    uneven = replace(examples, labels=labels, fitted=np.arange(1000))
    for remedy, rare in (("oversample", 250), ("weights", 100)):
        rows = [row for row, _ in replace(uneven, remedy=remedy).batch(0, 1000)]
        assert abs(labels[rows].sum() - rare) <= 12
    np.testing.assert_allclose(uneven.class_weights, [750 / 900, 2.5])


def test_losses_match_their_formulas():
    logits, labels, weights = (
        torch.tensor([[2.0, 0.0], [0.5, 0.0], [9.0, 0.0]]),
        torch.tensor([0, 1, -1]),
        torch.tensor([1.0, 3.0]),
    )
    right = 1 / (1 + np.exp([-2.0, 0.5]))
    assert label_loss(logits, labels, "focal", weights).item() == pytest.approx(
        np.mean([1, 3] * (1 - right) ** 2 * -np.log(right))
    )
    smoothed = -0.975 * np.log(right) - 0.025 * np.log(1 - right)
    assert label_loss(logits, labels, "weights", weights).item() == pytest.approx(np.mean([1, 3] * smoothed))
    assert label_loss(logits, labels, "none", weights).item() == pytest.approx(np.mean(smoothed))
    assert (
        teacher_loss(logits, logits + 5).item() == pytest.approx(0, abs=1e-5)
        and teacher_loss(logits, -logits) > 1
    )
    unmasked = mask_loss(torch.ones(1, 2, 4, 4), torch.full((1, 4, 4), -1), torch.tensor([1]), 0)
    assert unmasked == 0


def test_a_pasted_defect_keeps_its_contrast_and_leaves_the_rest_alone():
    defective, good, mask = (
        np.full((64, 64, 3), 200, np.uint8),
        np.full((64, 64, 3), 100, np.uint8),
        np.zeros((64, 64), bool),
    )
    defective[30:34, 30:34], mask[30:34, 30:34] = 50, True
    expected = good.copy()
    expected[mask] = 25
    assert np.abs(pasted(defective, mask, good).astype(int) - expected).max() <= 1


def test_no_copy_loses_its_defect_and_none_takes_a_held_out_background(examples, monkeypatch):
    read, rows = Examples._read, set()
    monkeypatch.setattr(Examples, "_read", lambda self, row: rows.add(row) or read(self, row))
    pasting = replace(examples, paste=True)
    for row in (0, 3, 6, 9, 12):
        for number in range(8):
            pixels, mask = pasting.copy(row, number)
            assert mask.sum() == pasting.copy(row, 0)[1].sum()
            assert (pixels[mask][:, 0] > 2 * pixels[mask][:, 1].astype(int)).all()
    assert len(rows) > 5 and max(rows) < FITTED
