from pathlib import Path

import numpy as np
from helpers import make_folder, message, photo

import fieldsight
from fieldsight.images import corruptions
from fieldsight.images.corruptions import TRAINED, UNSEEN
from fieldsight.methods import frozen
from fieldsight.methods.hardening import corrupted
from fieldsight.nets.catalogue import DEFAULT_BACKBONE


def test_robust_training_cuts_the_error_under_noise_and_keeps_to_the_budget(fitted, model, monkeypatch):
    monkeypatch.setattr(frozen, "OVERHEAD", 1e6)  # a machine on which the larger backbone is too slow
    result = fieldsight.fit(robust=True)
    robust = fieldsight.load(result.folder)
    assert (result.backbone, "over the budget of 33" in message(result, "robust_backbone")) == (
        DEFAULT_BACKBONE,
        True,
    )
    assert "those that it never saw" in message(result, "robust_gain")
    chosen = robust.card.training.choices
    assert chosen["trained_error"] < chosen["trained_error_plain"] * 2 / 3

    labels = np.array(model.classes * 15)
    clean = [photo(5000 + seed, label, (208, 208)) for seed, label in enumerate(labels)]
    noisy = [fieldsight.corrupt(image, "gaussian_noise", 3, seed) for seed, image in enumerate(clean)]
    before, after = (np.mean(fit.predict(noisy).predicted != labels) for fit in (model, robust))
    assert after < before / 2
    assert robust.predict(np.zeros((96, 96), np.uint8)).reason == ["unfamiliar"]


def test_the_backbone_with_the_lower_loss_in_the_trial_is_taken(monkeypatch):
    monkeypatch.setattr(frozen, "OVERHEAD", 0)
    losses, fold_loss = [], frozen.fold_loss
    monkeypatch.setattr(frozen, "fold_loss", lambda fitted: losses.append(fold_loss(fitted)) or losses[-1])
    result = fieldsight.fit(make_folder(Path("photos"), {"good": 12, "crack": 12}), robust=True)
    assert result.backbone == (DEFAULT_BACKBONE, frozen.LARGER.name)[np.argmin(losses)]
    assert f"{losses[1]:.3f} with the larger" in message(result, "robust_backbone")
    assert fieldsight.load(result.folder).predict(photo(77, "crack")).predicted == ["crack"]


def test_copies_follow_the_seed_and_the_image_and_hold_no_unseen_corruption(monkeypatch):
    for name in UNSEEN:
        monkeypatch.delitem(corruptions.CORRUPTIONS, name)

    def copies(seed, content):
        return np.array(list(corrupted([TRAINED] * 12, 4, "hardening", seed).make(photo(0), content)))

    assert np.array_equal(copies(1, "a1"), copies(1, "a1"))
    assert not np.array_equal(copies(1, "a1"), copies(2, "a1"))
    assert not np.array_equal(copies(1, "a1"), copies(1, "b2"))
