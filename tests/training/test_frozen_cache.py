from copy import deepcopy
from dataclasses import replace
from math import inf

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recil.learning import Batch, Frozen, Task
from recil.learning.plan import total
from recil.models.resnet import tiny
from recil.training.execute import phases_of, run_plan
from recil.training.frozen_cache import FrozenCache
from recil.training.loop import prepare_modules, with_all_frozen
from tests.support.learning import (
    FAST,
    ONE_EPOCH,
    CountingProgress,
    learn,
    new_method,
    noise_loader,
)

CACHING = replace(ONE_EPOCH, engine=FAST)
FIRST = Task(0, (6, 6))
SECOND = Task(2, (6, 6, 6))
TEN_IMAGES_BYTES = 10 * 2 * 64 * 4  # two views, each with 64 features in fp32


def pooled_by(module):
    """Return one frozen function, under the name `pooled`."""
    return {"pooled": Frozen(module, lambda features: [features.pooled])}


def loss_and_gradients(method, objective, batch):
    parameters = []
    for group in prepare_modules(method, objective):
        parameters.extend(group.parameters)
    loss = total(objective.loss(with_all_frozen(batch, objective)))
    return loss, torch.autograd.grad(loss, parameters)


@pytest.mark.parametrize("name", ["podnet", "der", "foster", "pod-aanet", "icarl", "wa"])
def test_cached_and_recomputed_losses_and_gradients_agree(name):
    method = new_method(name)
    learn(method, FIRST)
    method.grow(SECOND)
    for parameter in method.network.parameters():  # so that the student is not the teacher
        parameter.data += 0.02 * torch.randn_like(parameter)

    loader = noise_loader(SECOND.image_counts)
    ids = torch.tensor([17, 3, 12, 8])
    flipped = torch.tensor([True, False, False, True])
    images = loader.images(ids)
    images[flipped] = images[flipped].flip(3)
    labels = loader.labels(ids)

    for phase in phases_of(method, SECOND):
        objective = phase.bind(SECOND)
        cache = FrozenCache(CACHING, loader)
        cache.fill_size = 8
        cache.prepare(objective.frozen, torch.arange(18), uses=inf)
        cached = cache.look_up(objective.frozen, ids, flipped)
        assert cached
        assert cached.keys() == objective.frozen.keys()

        from_cache = loss_and_gradients(method, objective, Batch(images, labels, cached))
        recomputed = loss_and_gradients(method, objective, Batch(images, labels, {}))
        torch.testing.assert_close(from_cache, recomputed, rtol=1e-4, atol=1e-5)


@given(st.sets(st.integers(0, 19), min_size=1), st.sets(st.integers(0, 19), min_size=1))
def test_what_is_cached_does_not_depend_on_the_order_of_filling(first_ids, second_ids):
    loader = noise_loader([20])
    frozen = pooled_by(tiny().eval())
    ids = torch.tensor(sorted(first_ids | second_ids))

    def outputs_after_filling(*parts):
        cache = FrozenCache(CACHING, loader)
        cache.fill_size = 8
        for part in parts:
            cache.prepare(frozen, torch.tensor(list(part)), uses=inf)
        return cache.look_up(frozen, ids, flipped=ids % 2 == 0)["pooled"]

    at_once = outputs_after_filling(first_ids | second_ids)
    in_parts = outputs_after_filling(first_ids, second_ids)
    torch.testing.assert_close(in_parts, at_once, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "uses", "is_cached"),
    [
        ({}, 21, True),
        ({}, 20, False),  # two views of ten images cost as much
        ({"augment": "none"}, 11, True),
        ({"augment": "crop"}, 1000, False),
        ({"engine": replace(FAST, cache_bytes=TEN_IMAGES_BYTES)}, 1000, True),
        ({"engine": replace(FAST, cache_bytes=TEN_IMAGES_BYTES - 1)}, 1000, False),
    ],
)
def test_it_caches_only_what_pays_and_fits(changes, uses, is_cached):
    cache = FrozenCache(replace(CACHING, **changes), noise_loader([10]))
    cache.prepare(pooled_by(tiny()), torch.arange(10), uses)
    assert ("pooled" in cache.names) == is_cached


def test_another_module_under_the_same_name_is_computed_anew():
    first = tiny()
    second = deepcopy(first)
    second.conv1.weight.data *= -1

    loader = noise_loader([4])
    ids = torch.arange(4)
    cache = FrozenCache(CACHING, loader)
    cache.prepare(pooled_by(first), ids, uses=inf)
    cache.prepare(pooled_by(second), ids, uses=inf)

    (found,) = cache.look_up(["pooled"], ids, flipped=torch.zeros(4))["pooled"]
    torch.testing.assert_close(found, loader.pooled(second, ids))


def test_ders_old_branches_see_only_images_that_are_new_to_them():
    counts = (6, 6, 6, 6)
    method = new_method("der")
    training = replace(CACHING, epoch_scale=0.03)
    loader = noise_loader(counts)
    cache = FrozenCache(training, loader)
    cache.fill_size = 2
    for classes in range(1, 5):
        task = Task(classes - 1, counts[:classes])
        training_work, *_ = run_plan(method, task, training, loader, cache, CountingProgress())

    # Two views of six new images and, for the branch frozen last, of six exemplars.
    assert training_work.frozen == {"branch 0": 12, "branch 1": 12, "branch 2": 24}
    # Only the eight exemplars stay, for each of the three old branches.
    assert cache.size_bytes == 3 * 8 * 2 * 64 * 4
