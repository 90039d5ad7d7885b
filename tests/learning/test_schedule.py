import pytest

from recil.errors import InputError
from recil.learning import MethodSettings
from recil.learning.schedule import STANDARD_FIRST_TASK, Schedule
from recil.methods.podnet import PodNet


def test_milestones_scale_with_the_epochs():
    schedule = STANDARD_FIRST_TASK.scaled(0.1)
    rates = [schedule.rate(epoch, main_lr=0.5) for epoch in range(schedule.epochs)]
    assert rates == pytest.approx([0.5] * 6 + [0.05] * 6 + [0.005] * 5 + [0.0005] * 3)


def test_the_shortest_schedule_is_one_epoch_at_the_full_rate():
    schedule = STANDARD_FIRST_TASK.scaled(1e-6)
    assert schedule.epochs == 1
    assert schedule.rate(0, main_lr=0.1) == 0.1


def test_a_cosine_with_its_own_rate():
    schedule = Schedule(epochs=3, lr=0.004)
    rates = [schedule.rate(epoch, main_lr=9) for epoch in range(3)]
    assert rates == pytest.approx([0.004, 0.003, 0.001])


@pytest.mark.parametrize("changes", [{"finetune.epochs": "7"}, {"finetune": {"epochs": "7"}}])
def test_changing_one_part_of_a_schedule_keeps_the_others(changes):
    assert PodNet.Settings.with_changes(changes).finetune == Schedule(epochs=7, lr=0.005)


def test_a_method_validates_its_settings():
    with pytest.raises(InputError, match=r"Did you mean main\.epochs"):
        PodNet.Settings.with_changes({"main.epoch": 3})
    with pytest.raises(InputError, match="'margin' cannot be -1"):
        PodNet.Settings.with_changes({"margin": -1})


@pytest.mark.parametrize(("typed", "expected"), [("none", None), ("[]", ()), ("4", (4,))])
def test_milestones_as_text(typed, expected):
    assert Schedule(epochs=9, milestones=typed).milestones == expected


def test_a_setting_in_capitals_and_without_a_default():
    class Settings(MethodSettings):
        T: float

    assert Settings.with_changes({"T": "2"}).T == 2
    with pytest.raises(InputError, match="'T' has no default"):
        Settings.with_changes({})


def test_a_warm_up_rises_within_the_epoch():
    schedule = Schedule(epochs=4, lr=1, milestones=(), warm_up=0.25)
    rates = [schedule.rate(epoch, main_lr=9) for epoch in (0.25, 0.5, 1, 3.5)]
    assert rates == [0.25, 0.5, 1, 1]


def test_the_cosine_falls_within_an_epoch_only_after_a_warm_up():
    assert Schedule(epochs=3, lr=1, warm_up=0.1).rate(1.5, main_lr=9) == pytest.approx(0.5)
    assert Schedule(epochs=3, lr=1).rate(1.5, main_lr=9) == pytest.approx(0.75)  # as at epoch 1


def test_adamw_takes_a_share_of_the_main_rate():
    assert Schedule(epochs=1, optimiser="AdamW").rate(0, main_lr=0.01) == pytest.approx(1e-4)
