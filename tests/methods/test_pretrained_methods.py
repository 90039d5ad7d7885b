"""FeCAM, SLCA, L2P, EASE and InfLoRA, against values that are worked out apart from them."""

from math import e, log, sqrt

import numpy as np
import pytest
import torch

from recil.errors import InputError
from recil.learning import Batch, ClassFeatures, Task
from recil.learning.plan import total
from recil.methods.fecam import Mahalanobis
from recil.models.resnet import tiny
from recil.training.loop import with_all_frozen
from tests.support.learning import (
    TRANSFORMER_METHODS,
    changed,
    learn,
    new_method,
    noise_loader,
    snapshot,
)

FIRST = Task(0, (6, 6))
SECOND = Task(2, (6, 6, 6, 6))
IMAGES = noise_loader((3,)).images(torch.arange(3))


def as_class(rows):
    return ClassFeatures(torch.arange(len(rows)), torch.as_tensor(rows, dtype=torch.float32))


def loss_terms(method, label):
    objective = method.objective(SECOND)
    batch = Batch(IMAGES[:1], torch.tensor([label]), {})
    return objective.loss(with_all_frozen(batch, objective))


def grown(name, **changes):
    method = new_method(name, **changes).eval()
    method.grow(FIRST)
    method.grow(SECOND)
    return method


def set_odds(head, odds):
    head.weight.data.zero_()
    head.bias.data = torch.tensor(odds).log()


@pytest.mark.parametrize("photos", [2, 5, 30])
def test_fecams_factor_gives_the_distance_under_the_full_correlation_matrix(photos):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(photos, 8)) @ rng.normal(size=(8, 8))
    queries = rng.normal(size=(4, 8))

    covariance = np.cov(features.T)
    covariance += covariance.diagonal().mean() * np.eye(8)
    deviations = np.sqrt(covariance.diagonal())
    precision = np.linalg.inv(covariance / np.outer(deviations, deviations))
    expected = [offset @ precision @ offset for offset in queries - features.mean(0)]

    distance = Mahalanobis(8, photos)
    distance.fit(torch.from_numpy(features), shrinkage=1)
    assert distance(torch.from_numpy(queries).float()).tolist() == pytest.approx(expected, rel=1e-4)


def test_fecam_takes_the_euclidean_distance_from_a_single_photo():
    distance = Mahalanobis(2, 1)
    distance.fit(torch.tensor([[1.0, 1]]), shrinkage=1)
    assert distance(torch.tensor([[4.0, 5]])).item() == 25


def test_slca_draws_from_each_class_and_shrinks_the_earlier_tasks_means(monkeypatch):
    monkeypatch.setattr("recil.methods.slca._SAMPLES_PER_CLASS", 20_000)
    method = grown("slca")
    rows = [[8, 0], [12, 2], [10, 1]]  # the covariance is [[4, 2], [2, 1]]
    method.add_gaussians([as_class(rows)] * 4)

    features, labels = method.sample()
    assert features[labels == 0].mean(0).tolist() == pytest.approx([9.5, 0.95], abs=0.04)
    assert features[labels == 3].mean(0).tolist() == pytest.approx([10, 1], abs=0.04)
    assert features[labels == 3].T.cov().flatten().tolist() == pytest.approx([4, 2, 2, 1], rel=0.03)


def test_slca_aligns_a_copy_and_leaves_the_old_rows_of_the_trained_head():
    method = new_method("slca")
    learn(method, FIRST)
    old_rows = method.learner.head.weight.clone()
    learn(method, SECOND)
    assert torch.equal(method.learner.head.weight[:2], old_rows)
    assert not torch.equal(method.network.head.weight[:2], old_rows)


@pytest.mark.parametrize("name", TRANSFORMER_METHODS)
def test_a_resnet_is_refused_with_a_remedy(name):
    with pytest.raises(InputError, match=r"plain vision transformer(.|\n)*--backbone timm:vit"):
        new_method(name, backbone=tiny)


def test_l2p_pulls_the_chosen_keys_towards_the_query():
    method = grown("l2p", pool_size=3, chosen_prompts=2)
    set_odds(method.network.head, [9, 9, 3, 5])
    query = method.pool.transformer(IMAGES[:1]).pooled[0].detach()
    across = torch.zeros(16)
    across[:2] = torch.stack([query[1], -query[0]])
    method.pool.keys.data = torch.stack([-query, 2 * query, across])  # cosines of −1, 1 and 0

    terms = {name: term.item() for name, term in loss_terms(method, label=2).items()}
    assert terms == pytest.approx({"classification": -log(3 / 8), "pull": 0 + 1})


def test_l2p_votes_in_training_but_answers_each_photo_by_itself():
    method = grown("l2p", pool_size=3, chosen_prompts=1)
    similarities = torch.tensor([[9.0, 0, 0], [0, 0, 1], [0, 0, 1]])
    assert method.pool.vote(similarities).tolist() == [[2], [2], [2]]

    method.pool.keys.data = method.pool.transformer(IMAGES).pooled.detach()  # each has its own
    alone = torch.cat([method.network(image[None]).logits for image in IMAGES])
    torch.testing.assert_close(method.network(IMAGES).logits, alone)


def test_ease_trains_on_the_cosines_to_the_new_classes_proxies():
    method = grown("ease")
    feature = method.subspaces.transformer(IMAGES[:1]).pooled[0].detach()  # new adapters add 0
    method.proxy_head.proxies[0].data = torch.stack([feature, feature, feature, -feature])
    assert loss_terms(method, label=2).item() == pytest.approx(-log(e / (e + 1 / e)))


def test_ease_completes_the_old_prototypes_and_weighs_a_classs_own_subspace_most():
    method = grown("ease")
    x, y, *_ = torch.eye(16)
    method.head.prototypes[:2, 0] = torch.stack([x, x + y])
    method.set_prototypes(
        SECOND, [as_class(torch.cat(halves)[None]) for halves in [(x, y), (y, x)]]
    )

    # In the first subspace, class 0 has cosines of 1 and 0 to the new classes.
    completed = (e * y + x) / (e + 1)
    torch.testing.assert_close(method.head.prototypes[:2, 1], torch.stack([completed, (x + y) / 2]))
    logits = method.head(torch.cat([5 * x, y])[None])
    expected = [1 + 0.1 * e / sqrt(e**2 + 1), 1.1 / sqrt(2), 0.1 + 1, 0]
    assert logits.tolist() == [pytest.approx(expected)]


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("l2p", ("pool.keys", "pool.prompts")),
        ("ease", ("head.",)),  # its new adapters are in no snapshot
        ("inflora", ("attn.qkv.weight", "updates.")),
    ],
)
def test_a_later_task_changes_nothing_else(name, trained):
    method = new_method(name)
    learn(method, FIRST)
    method.grow(SECOND)
    before = snapshot(method)
    method.grow = lambda task: None
    learn(method, SECOND)

    allowed = (*trained, "head.", "adapters_by_task.1.", "backbone.keys", "backbone.prompts")
    names = changed(before, method)
    assert all(any(part in name for name in names) for part in trained)
    assert [name for name in names if not any(part in name for part in allowed)] == []


def test_inflora_trains_on_the_new_classes():
    method = grown("inflora")
    set_odds(method.network.head, [9, 9, 3, 5])
    assert total(loss_terms(method, label=2)).item() == pytest.approx(-log(3 / 8))


def test_infloras_merged_weights_give_the_loss_that_was_trained():
    method = grown("inflora")
    for tensor in [*method.updates.parameters(), *method.updates.buffers()]:
        tensor.data.normal_(std=0.3)
    trained_loss = loss_terms(method, label=2).item()

    def plain_loss():
        logits = method.network(IMAGES[:1]).logits[0, 2:]
        return -logits.log_softmax(0)[0].item()

    assert plain_loss() != pytest.approx(trained_loss)
    with torch.no_grad():
        method.merge()
    assert plain_loss() == pytest.approx(trained_loss, rel=1e-4)


def test_inflora_protects_a_share_of_the_inputs_and_aims_beside_it(monkeypatch):
    method = new_method("inflora", rank=1)
    # The squares are 81, 16 and 4: two directions hold 96%, and one 80%.
    moment = torch.diag(torch.tensor([9.0, 4, 2] + [0] * 13))
    monkeypatch.setattr(method, "second_moments", lambda _: [moment] * 4)
    method.grow(FIRST)
    method.protect([])
    torch.testing.assert_close(method.protected[0].abs(), torch.eye(16)[:, :2])

    method.grow(SECOND)
    method.aim([])
    torch.testing.assert_close(method.updates[0].down.abs(), torch.eye(16)[2:3] / sqrt(3))
    method.protect([])  # the share has risen to 95.5%
    assert method.protected[0].shape[1] == 2
    method.task_count = 4  # and now to 96.5%
    method.protect([])
    assert method.protected[0].shape[1] == 3
