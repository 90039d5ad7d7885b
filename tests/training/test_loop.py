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
ONE_EPOCH = Schedule(epochs=1, weight_decay=0)


def run_phase(objective, schedule=ONE_EPOCH, images=4, training=TRAINING):
    """Train on random images, each of a class of its own, and return the work."""
    loader = noise_loader([1] * images)
    return train(
        method=objective.model,
        objective=objective,
        schedule=schedule,
        training=training,
        loader=loader,
        cache=FrozenCache(training, loader),
        ids=torch.arange(images),
        advance=lambda images: None,
    )


def scalars(count):
    return nn.ParameterList(nn.Parameter(torch.ones(())) for _ in range(count))


@pytest.mark.parametrize("training", [TRAINING, replace(TRAINING, engine=FAST)])
def test_two_steps_of_sgd_by_hand(training):
    weights = scalars(1)
    schedule = Schedule(epochs=2, milestones=(1,), weight_decay=0.5)
    run_phase(Objective(weights, lambda batch: 2 * weights[0]), schedule, training=training)
    # The gradient is 2 + 0.5 × 1, which leaves 0.75. Then it is 2 + 0.375, with momentum.
    assert weights[0].item() == pytest.approx(0.75 - 0.01 * (0.9 * 2.5 + 2.375))


def test_groups_and_the_gradient_limit():
    weights = scalars(3)
    groups = [Group([weights[0]]), Group([weights[1]], lr_factor=0.5, decay_factor=0)]
    objective = Objective(weights, lambda batch: 9 * sum(weights), groups=groups, gradient_limit=2)
    run_phase(objective, Schedule(epochs=1, weight_decay=1))
    assert [weight.item() for weight in weights] == pytest.approx([0.7, 0.9, 1])


def test_an_epoch_has_each_image_once_and_no_batch_of_one():
    weights = scalars(1)
    batches = []

    def loss(batch):
        batches.append(batch.labels.tolist())
        return weights[0] * 1

    work = run_phase(Objective(weights, loss), images=9)
    assert work.images == 9
    assert [len(batch) for batch in batches] == [4, 5]
    order = batches[0] + batches[1]
    assert sorted(order) == list(range(9))
    assert order != sorted(order)


def test_frozen_functions_see_the_same_view_and_do_not_change():
    model = nn.ModuleDict({name: nn.BatchNorm2d(3) for name in ("frozen", "still", "plain")})
    before = snapshot(model)

    def loss(batch):
        (left_edge,) = batch.frozen["left edge"]
        torch.testing.assert_close(left_edge, batch.images[..., 0], atol=1e-4, rtol=0)
        return (model["still"](batch.images) + model["plain"](batch.images)).square().mean()

    frozen = {"left edge": Frozen(model["frozen"], lambda output: [output[..., 0]])}
    objective = Objective(model, loss, frozen, eval_modules=[model["still"]])
    run_phase(objective, Schedule(epochs=3), training=replace(TRAINING, augment="flip"))
    moved = changed(before, model)
    assert {"still.weight", "plain.weight", "plain.running_mean"} <= moved
    assert not {"frozen.weight", "frozen.running_mean", "still.running_mean"} & moved


def test_a_diverged_loss_stops_with_a_remedy():
    weights = scalars(1)
    with pytest.raises(RecilError, match="lower --lr"):
        run_phase(Objective(weights, lambda batch: weights[0] / 0))


def ramps():
    """Return 400 images whose pixels rise from 0 at the left to 7 at the right."""
    return torch.arange(8.0).expand(400, 3, 8, 8)


def test_about_half_the_images_are_flipped_and_the_mask_says_which():
    torch.manual_seed(0)
    images, flipped = augment(ramps(), "flip")
    assert 160 < flipped.sum() < 240
    assert torch.equal(images[flipped], ramps()[flipped].flip(3))
    assert torch.equal(images[~flipped], ramps()[~flipped])


def test_crops_range_from_narrow_to_the_whole_width():
    torch.manual_seed(0)
    images, _ = augment(ramps(), "crop")
    widths = (images[:, 0, 0, -1] - images[:, 0, 0, 0]).abs() / 7
    assert 0.24 < widths.min() < 0.35  # the narrowest crop is √(0.08 × 3/4) of the side
    assert 0.95 < widths.max() <= 1.001


def test_a_phases_models_are_freed_without_the_collector(request):
    gc.disable()
    request.addfinalizer(gc.enable)
    weights = scalars(1)
    # The process's first optimiser imports modules, which keeps that call's frames alive.
    run_phase(Objective(weights, lambda batch: weights[0] * 1))

    objective = Objective(weights, lambda batch: weights[0] * 1)
    run_phase(objective)
    reference = weakref.ref(objective)
    del objective
    assert reference() is None


@pytest.mark.parametrize("training", [TRAINING, replace(TRAINING, engine=FAST)])
def test_a_step_of_adamw_by_hand(training):
    weights = scalars(1)
    schedule = Schedule(epochs=1, lr=0.1, weight_decay=0.5, optimiser="adamw")
    run_phase(Objective(weights, lambda batch: 7 * weights[0]), schedule, training=training)
    # The decay takes 0.1 × 0.5, and a first step is as long as the rate, whatever the gradient.
    assert weights[0].item() == pytest.approx(0.95 - 0.1)


def test_named_terms_are_summed_and_each_is_averaged_over_the_epochs_images():
    weights = scalars(1)
    head = nn.Identity()

    def loss(batch):
        head(torch.eye(6)[batch.labels.clamp(max=1)])  # right for the labels 0 and 1 alone
        return {"labels": batch.labels.float().mean(), "weight": 2 * weights[0]}

    schedule = Schedule(epochs=1, weight_decay=0, momentum=0)
    work = run_phase(Objective(weights, loss, head=head), schedule, images=6)
    (epoch,) = work.epochs
    # A batch of 4 sees the weight at 1, and a batch of 2 at 0.8.
    assert epoch.losses == pytest.approx({"labels": 2.5, "weight": (4 * 2 + 2 * 1.6) / 6})
    assert epoch.accuracy == pytest.approx(100 / 3)
    assert weights[0].item() == pytest.approx(0.6)


def test_a_pass_does_not_keep_the_tensors_that_its_features_are_views_of():
    loader = noise_loader([3])
    loader.plain_batch_size = 1
    alive = weakref.WeakSet()
    alive_before_batch = []

    def class_token(images):
        alive_before_batch.append(len(alive))
        tokens = images.flatten(2) + 1
        alive.add(tokens.untyped_storage())
        return tokens[:, 0]

    loader.apply(lambda images: [class_token(images)], torch.arange(3))
    assert alive_before_batch == [0, 0, 0]


def test_frozen_statistics_stay_while_the_layers_weights_train():
    norm = nn.BatchNorm2d(3)
    before = snapshot(norm)
    objective = Objective(norm, lambda batch: norm(batch.images).mean())
    run_phase(objective, Schedule(epochs=1, frozen_statistics=True))
    assert changed(before, norm) == {"weight", "bias"}
