from copy import deepcopy
from dataclasses import replace
from math import inf

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recil.learning import Batch, Frozen, Lifetime, Phase, Task
from recil.learning.plan import total
from recil.models.resnet import tiny
from recil.training.execute import learn_task
from recil.training.frozen_cache import FrozenCache
from recil.training.loop import prepare_modules, with_all_frozen
from tests.support.learning import FAST, ONE_EPOCH, Tally, learn, new_method, noise_loader

CACHING = replace(ONE_EPOCH, engine=FAST)
FIRST, SECOND = Task(0, (6, 6)), Task(2, (6, 6, 6))


def pooled(module=None, lifetime=Lifetime.TASK):
    return {"f": Frozen(module or tiny(), lambda features: [features.pooled], lifetime)}


@pytest.mark.parametrize("name", ["podnet", "der", "foster", "pod-aanet", "icarl", "wa"])
def test_cached_and_recomputed_losses_and_gradients_agree(name):
    method, loader = new_method(name), noise_loader(SECOND.image_counts)
    learn(method, FIRST)
    method.grow(SECOND)
    for parameter in method.network.parameters():  # so that the student is not the teacher
        parameter.data += 0.02 * torch.randn_like(parameter)
    ids, flipped = torch.tensor([17, 3, 12, 8]), torch.tensor([True, False, False, True])
    images = loader.images(ids)
    images[flipped] = images[flipped].flip(3)

    for phase in (entry for entry in method.plan(SECOND) if isinstance(entry, Phase)):
        objective, cache = phase.bind(SECOND), FrozenCache(CACHING, loader)
        trained = [one for group in prepare_modules(method, objective) for one in group.parameters]
        cache.prepare(objective.frozen, torch.arange(18), uses=inf)
        cached = cache.look_up(objective.frozen, ids, flipped)
        assert cached.keys() == objective.frozen.keys() != set()
        results = []
        for brought in (cached, {}):
            batch = with_all_frozen(Batch(images, loader.labels(ids), brought), objective)
            loss = total(objective.loss(batch))
            results.append((loss, torch.autograd.grad(loss, trained)))
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@given(st.sets(st.integers(0, 19), min_size=1), st.sets(st.integers(0, 19), min_size=1))
def test_what_is_cached_does_not_depend_on_the_order_of_filling(first, second):
    loader, frozen = noise_loader([20]), pooled(tiny().eval())
    ids = torch.tensor(sorted(first | second))
    at_once, in_parts = FrozenCache(CACHING, loader), FrozenCache(CACHING, loader)
    at_once.fill_size = in_parts.fill_size = 8
    at_once.prepare(frozen, ids, inf)
    for part in (first, second):
        in_parts.prepare(frozen, torch.tensor(list(part)), inf)
    found = [cache.look_up(frozen, ids, ids % 2 == 0) for cache in (at_once, in_parts)]
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "uses", "is_cached"),
    [
        ({}, 21, True),
        ({}, 20, False),  # two views of ten images cost as much
        ({"augment": "none"}, 11, True),
        ({"augment": "crop"}, 1000, False),
        ({"engine": replace(FAST, cache_bytes=10 * 2 * 64 * 4)}, 1000, True),
        ({"engine": replace(FAST, cache_bytes=10 * 2 * 64 * 4 - 1)}, 1000, False),
    ],
)
def test_it_caches_only_what_pays_and_fits(changes, uses, is_cached):
    cache = FrozenCache(replace(CACHING, **changes), noise_loader([10]))
    cache.prepare(pooled(), torch.arange(10), uses)
    assert bool(cache.names) == is_cached


def test_another_module_under_the_same_name_is_computed_anew():
    loader, ids, first = noise_loader([4]), torch.arange(4), tiny()
    cache, second = FrozenCache(CACHING, loader), deepcopy(first)
    second.conv1.weight.data *= -1
    for module in (first, second):
        cache.prepare(pooled(module), ids, inf)
    (found,) = cache.look_up(pooled(second), ids, torch.zeros(4))["f"]
    torch.testing.assert_close(found, loader.pooled(second, ids))


def test_ders_old_branches_see_only_images_that_are_new_to_them():
    counts, training = (6, 6, 6, 6), replace(CACHING, epoch_scale=0.03)
    method, loader = new_method("der"), noise_loader(counts)
    cache = FrozenCache(training, loader)
    cache.fill_size = 2
    for classes in range(1, 5):
        work = learn_task(
            method, Task(classes - 1, counts[:classes]), training, loader, cache, Tally()
        )
    # Two views of six new images and, for the branch frozen last, of six exemplars.
    assert work[0].frozen == {"branch 0": 12, "branch 1": 12, "branch 2": 24}
    assert cache.size_bytes == 3 * 8 * 2 * 64 * 4  # only the eight exemplars stay
