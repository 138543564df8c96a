import pytest
from simulation import World

RUNS = 400
ERROR = 0.025  # two standard errors of a coverage from this many runs


@pytest.mark.parametrize(
    "world",
    [
        World(60, (0.5, 0.5)),
        World(60, (0.5, 0.5), 6, 0.7),
        World(300, (0.9, 0.1), overconfidence=1.5),
        World(100, (0.4, 0.3, 0.3), 5, 0.5),
    ],
    ids=repr,
)
def test_intervals_cover_the_truth_without_being_idle(world):
    coverage = world.coverage(RUNS)
    assert coverage.pop("ece") >= 0.93 - ERROR
    assert {
        name: share for name, share in coverage.items() if not 0.93 - ERROR <= share <= 0.98 + ERROR / 2
    } == {}


def test_intervals_cover_the_truth_with_three_groups_of_each_defect():
    coverage = World(60, (0.7, *[0.05] * 6), 3, 0.5).coverage(RUNS)
    assert {name: share for name, share in coverage.items() if share < 0.93 - ERROR} == {}
