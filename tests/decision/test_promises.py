import numpy as np
import pytest
from helpers import class_table, kinds, message
from scipy import special, stats

from fieldsight import FieldsightError, evaluate
from fieldsight.decision.choose_policy import choose_policy
from fieldsight.decision.decide import decided
from fieldsight.decision.goal import Goal
from fieldsight.methods.kernel_head import Problem, Recipe, fit_head
from fieldsight.predictions.labelled import LabelledPredictions
from fieldsight.runtime.embedding import Embedded


def scores(seed, good, bad, separation=2.0):
    rng = np.random.default_rng(seed)
    return {
        "label": ["good"] * good + ["bad"] * bad,
        "score": np.append(rng.normal(0, 1, good), rng.normal(separation, 1, bad)),
    }


def three_classes(seed, rows):
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, rows, p=[0.6, 0.2, 0.2])
    return truth, special.softmax(2 * rng.normal(2 * np.eye(3)[truth]), axis=1)


def judged(validation, **goal):
    return evaluate(scores(99, 3000, 3000), validation=validation, positive="bad", resamples=50, **goal)


def test_a_recall_threshold_is_the_order_statistic_that_the_binomial_allows():
    validation = scores(0, 200, 100)
    goal = judged(validation, recall={"bad": 0.9}).goal
    assert stats.binom.cdf(4, 100, 0.1) <= 0.05 < stats.binom.cdf(5, 100, 0.1)
    assert goal.threshold == np.sort(validation["score"][200:])[4]
    assert (goal.certified, goal.met, goal.more_needed, goal.recall) == (True, True, 0, {"bad": 0.9})


def test_too_few_defects_give_the_most_careful_threshold_and_the_number_still_needed():
    validation = scores(0, 200, 20)
    result = judged(validation, catch=0.95)
    assert (result.goal.threshold, result.goal.certified, result.goal.more_needed) == (
        validation["score"][200:].min(),
        False,
        39,
    )
    assert f"{0.05 ** (1 / 20):.1%}" in message(result, "too_little_evidence")


def test_repeated_shots_count_once():
    validation = {**scores(0, 100, 100), "part": np.arange(200) // 10}
    test = {**scores(1, 100, 100), "part": 100 + np.arange(200)}
    assert (
        evaluate(test, validation=validation, positive="bad", group="part", catch=0.9).goal.more_needed == 19
    )


def test_good_images_alone_set_a_false_alarm_threshold():
    result = judged({"label": ["good"] * 20, "score": np.arange(1.0, 21)}, false_alarms=0.25)
    assert (result.goal.threshold, result.goal.certified) == (19, True)


@pytest.mark.parametrize("size", [1, 5])
def test_a_certified_recall_holds_95_times_in_100_and_no_more_than_it_must(size):
    rng, held = np.random.default_rng(0), []
    groups = np.arange(61).repeat(size)
    for _ in range(2000):
        score = (rng.normal(size=61)[groups] + rng.normal(size=len(groups))) / np.sqrt(2)
        rows = LabelledPredictions(
            ("good", "bad"), np.ones(len(groups), int), groups, normal=0, positive=1, score=score
        )
        held.append(stats.norm.sf(choose_policy(rows, Goal(catch=0.9))[0].promises[0].threshold) >= 0.9)
    assert np.mean(held) == pytest.approx(1 - stats.binom.cdf(2, 61, 0.1), abs=0.012)


def test_combined_promises_each_hold_in_simulation():
    def rows(seed, count):
        truth, probabilities = three_classes(seed, count)
        return LabelledPredictions(
            ("good", "a", "b"), truth, np.arange(count), normal=0, probabilities=probabilities
        )

    goal, field = (
        Goal({"a": 0.88}, catch=0.93, false_alarms=0.35, review=0.6, auto_accuracy=0.92),
        rows(1000, 30_000),
    )
    certified, broken = np.zeros(5), np.zeros(5)
    for seed in range(200):
        policy = choose_policy(rows(seed, 1500), goal)[0]
        found = decided(field, policy)
        truth, choice = found.truth, found.choice
        held = [
            np.mean(choice[truth == 1] == 1) >= 0.88,
            np.mean(choice[truth > 0] > 0) >= 0.93,
            np.mean(choice[truth == 0] > 0) <= 0.35,
            np.mean((choice == truth)[~found.review]) >= 0.92,
            found.review.mean() <= 0.6,
        ]
        promised = np.array([promise.certified for promise in policy.promises])
        certified += promised
        broken += promised & ~np.array(held)
    assert certified.min() > 150
    assert broken.max() <= 16


def test_conflicting_goals_keep_the_catch_and_say_why():
    result = judged(scores(0, 500, 500), catch=0.98, false_alarms=0.02)
    assert [(part.promise.certified, part.met) for part in result.goal.promises] == [
        (True, True),
        (False, False),
    ]
    assert "98% of defects" in message(result, "goals_conflict")


def three_class_result(**goal):
    return evaluate(
        class_table(*three_classes(1, 4000)),
        validation=class_table(*three_classes(0, 4000)),
        normal="0",
        resamples=50,
        **goal,
    )


def test_a_review_budget_is_used_but_not_exceeded():
    assert 0.07 < three_class_result(review=0.1).metrics["review_rate"].value <= 0.1
    assert three_class_result(review=0).metrics["review_rate"].value == 0


def test_a_review_budget_too_small_for_the_accuracy_is_a_conflict():
    result = three_class_result(review=0.02, auto_accuracy=0.97)
    assert "goals_conflict" in kinds(result)
    assert result.metrics["auto_accuracy"].high >= 0.97


def test_costs_move_decisions_to_the_least_expected_cost():
    matrix = np.array([[0, 1, 1], [20, 0, 1], [1, 1, 0]])
    costly, plain = three_class_result(cost={"1:0": 20}), three_class_result()
    assert costly.metrics["expected_cost"].value == pytest.approx((matrix * costly.confusion).sum() / 4000)
    assert costly.metrics["expected_cost"].high < (matrix * plain.confusion).sum() / 4000


def test_a_promise_that_fails_on_shifted_data_is_said_to():
    result = evaluate(scores(1, 500, 500, 1), validation=scores(0, 500, 500, 3), positive="bad", catch=0.95)
    assert (result.goal.certified, result.goal.met) == (True, False)
    assert "more than chance" in message(result, "goal_missed")


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ({"recall": {"x": 0.9}}, "no class"),
        ({"catch": 95}, "below 1"),
        ({"catch": 1}, "below 1"),
        ({"cost": {"bad": 1}}, "TRUE:PREDICTED"),
        ({"cost": {"bad:good": -1}}, "0 or more"),
    ],
)
def test_bad_goals_are_refused(goal, cause):
    with pytest.raises(FieldsightError, match=cause):
        judged(scores(0, 50, 50), **goal)


def test_a_goal_needs_a_validation_table():
    with pytest.raises(FieldsightError, match="--validation"):
        evaluate(scores(0, 50, 50), positive="bad", catch=0.9)


def test_cross_fitted_evidence_keeps_the_promise_for_the_final_head():
    rng, held = np.random.default_rng(0), []

    def draw(labels):
        points = rng.normal(0.5 * labels[:, None], 1, (len(labels), 8)) / 3
        return Embedded(points[:, None], (points**2).sum(axis=1)[:, None])

    labels, rows = np.arange(170) % 2, np.arange(150)
    for _ in range(300):
        images, field = draw(labels), draw(np.ones(2000))
        head = fit_head(Problem(images[rows], labels[rows], rows, rows % 5, rows), Recipe(), (0.3,))
        held_out, new = (
            np.exp(-0.5 * part[:, 0].distances(images[rows, 0])) @ head.coefficients + head.bias
            for part in (images[150:], field)
        )
        probabilities = special.softmax(np.concatenate([held_out, head.fold_logits]), axis=1)
        evidence = LabelledPredictions(
            ("good", "bad"), labels, np.arange(170), normal=0, probabilities=probabilities
        )
        policy = choose_policy(evidence, Goal(catch=0.9), held_out=20)[0]
        assert policy.promises[0].cross_fitted
        held.append(np.mean(policy.choose(special.softmax(new, axis=1)) == 1) >= 0.9)
    assert np.mean(held) >= 0.95 - 0.025
