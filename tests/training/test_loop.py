import gc
import weakref
from dataclasses import replace

import pytest
import torch
from torch import nn

from recil.errors import RecilError
from recil.learning.plan import Frozen, Group, Objective
from recil.learning.schedule import Schedule
from recil.training.augment import augment
from recil.training.engine import TrainingSetup
from recil.training.frozen_cache import FrozenCache
from recil.training.loop import train
from tests.support.learning import FAST, changed, noise_loader, snapshot

TRAINING = TrainingSetup(batch_size=4, lr=0.1, epoch_scale=1, augment="none")
ONE = Schedule(epochs=1, weight_decay=0)


def run(objective, schedule=ONE, images=4, training=TRAINING):
    loader, ids = noise_loader([1] * images), torch.arange(images)
    cache = FrozenCache(training, loader)
    return train(
        objective.model, objective, schedule, training, loader, cache, ids, lambda _: None
    )[0]


def scalars(count):
    return nn.ParameterList(nn.Parameter(torch.ones(())) for _ in range(count))


@pytest.mark.parametrize("training", [TRAINING, replace(TRAINING, engine=FAST)])
def test_two_steps_of_sgd_by_hand(training):
    weights = scalars(1)
    schedule = Schedule(epochs=2, milestones=(1,), weight_decay=0.5)
    run(Objective(weights, lambda batch: 2 * weights[0]), schedule, training=training)
    # The gradient is 2 + 0.5 × 1, which leaves 0.75. Then it is 2 + 0.375, with momentum.
    assert weights[0].item() == pytest.approx(0.75 - 0.01 * (0.9 * 2.5 + 2.375))


def test_groups_and_the_gradient_limit():
    weights = scalars(3)
    groups = [Group([weights[0]]), Group([weights[1]], lr_factor=0.5, decay_factor=0)]
    objective = Objective(weights, lambda batch: 9 * sum(weights), groups=groups, gradient_limit=2)
    run(objective, Schedule(epochs=1, weight_decay=1))
    assert [weight.item() for weight in weights] == pytest.approx([0.7, 0.9, 1])


def test_an_epoch_has_each_image_once_and_no_batch_of_one():
    weights, batches = scalars(1), []

    def loss(batch):
        batches.append(batch.labels.tolist())
        return weights[0] * 1

    assert run(Objective(weights, loss), images=9) == 9
    assert list(map(len, batches)) == [4, 5]
    assert sorted(batches[0] + batches[1]) == list(range(9)) != batches[0] + batches[1]


def test_frozen_functions_see_the_same_view_and_do_not_change():
    model = nn.ModuleDict({name: nn.BatchNorm2d(3) for name in ("frozen", "still", "plain")})
    before = snapshot(model)

    def loss(batch):
        (mean,) = batch.frozen["left edge"]
        torch.testing.assert_close(mean, batch.images[..., 0], atol=1e-4, rtol=0)
        return (model["still"](batch.images) + model["plain"](batch.images)).square().mean()

    frozen = {"left edge": Frozen(model["frozen"], lambda output: [output[..., 0]])}
    objective = Objective(model, loss, frozen, eval_modules=[model["still"]])
    run(objective, Schedule(epochs=3), training=replace(TRAINING, augment="flip"))
    moved = changed(before, model)
    assert {"still.weight", "plain.weight", "plain.running_mean"} <= moved
    assert not {"frozen.weight", "frozen.running_mean", "still.running_mean"} & moved


def test_a_diverged_loss_stops_with_a_remedy():
    weights = scalars(1)
    with pytest.raises(RecilError, match="lower --lr"):
        run(Objective(weights, lambda batch: weights[0] / 0))


def test_augmentations():
    torch.manual_seed(0)
    ramps = torch.arange(8.0).expand(400, 3, 8, 8)
    flipped, which = augment(ramps, "flip")
    assert torch.equal(which, flipped[:, 0, 0, 0] == 7)
    assert {tuple(row.tolist()) for row in flipped[:, 0, 0]} == {(*range(8),), (*range(7, -1, -1),)}
    assert 160 < (flipped[:, 0, 0, 0] == 7).sum() < 240
    cropped, _ = augment(ramps, "crop")
    widths = (cropped[:, 0, 0, -1] - cropped[:, 0, 0, 0]).abs() / 7
    assert 0.24 < widths.min() < 0.35  # the narrowest crop is √(0.08 × 3/4) of the side
    assert 0.95 < widths.max() <= 1.001


def test_a_phases_models_are_freed_without_the_collector(request):
    gc.disable()
    request.addfinalizer(gc.enable)
    weights = scalars(1)
    objective = Objective(weights, lambda batch: weights[0] * 1)
    run(objective)
    run(objective := replace(objective))  # the first optimiser imports, and that keeps frames
    remains = weakref.ref(objective)
    del objective
    assert remains() is None


@pytest.mark.parametrize("training", [TRAINING, replace(TRAINING, engine=FAST)])
def test_a_step_of_adamw_by_hand(training):
    weights = scalars(1)
    schedule = Schedule(epochs=1, lr=0.1, weight_decay=0.5, optimiser="adamw")
    run(Objective(weights, lambda batch: 7 * weights[0]), schedule, training=training)
    # The decay takes 0.1 × 0.5, and a first step is as long as the rate, whatever the gradient.
    assert weights[0].item() == pytest.approx(0.95 - 0.1)


def test_named_terms_are_summed_and_each_is_averaged_over_the_epochs_images():
    weights, head = scalars(1), nn.Identity()

    def loss(batch):
        head(torch.eye(6)[batch.labels.clamp(max=1)])  # right for the labels 0 and 1 alone
        return {"labels": batch.labels.float().mean(), "weight": 2 * weights[0]}

    loader, schedule = noise_loader([1] * 6), Schedule(epochs=1, weight_decay=0, momentum=0)
    objective, cache = Objective(weights, loss, head=head), FrozenCache(TRAINING, loader)
    work = train(
        weights, objective, schedule, TRAINING, loader, cache, torch.arange(6), lambda _: None
    )
    (epoch,) = work.epochs
    # A batch of 4 sees the weight at 1, and a batch of 2 at 0.8.
    assert epoch.losses == pytest.approx({"labels": 2.5, "weight": (4 * 2 + 2 * 1.6) / 6})
    assert epoch.accuracy == pytest.approx(100 / 3)
    assert weights[0].item() == pytest.approx(0.6)


def test_a_pass_does_not_keep_the_tensors_that_its_features_are_views_of():
    loader, alive, most_alive = noise_loader([3]), weakref.WeakSet(), []
    loader.plain_batch_size = 1

    def class_token(images):
        most_alive.append(len(alive))
        tokens = images.flatten(2) + 1
        alive.add(tokens.untyped_storage())
        return tokens[:, 0]

    loader.apply(lambda images: [class_token(images)], torch.arange(3))
    assert most_alive == [0, 0, 0]


def test_frozen_statistics_stay_while_the_layers_weights_train():
    norm = nn.BatchNorm2d(3)
    before, objective = snapshot(norm), Objective(norm, lambda batch: norm(batch.images).mean())
    run(objective, Schedule(epochs=1, frozen_statistics=True))
    assert changed(before, norm) == {"weight", "bias"}
