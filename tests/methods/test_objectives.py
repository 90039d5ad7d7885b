"""Each method's whole loss, on a network simple enough to follow by hand.

The backbone is the identity, and the one image is the feature (1, 0). So a linear head's logits
are the first column of its weights, and we set that to the logarithm of the wanted odds.
"""

from math import e, log, nan, sqrt

import pytest
import torch

from recil.learning import Batch, Task
from recil.learning.exemplars import Budget
from recil.learning.plan import total
from recil.models.backbone import Backbone, Features
from recil.models.heads import DistanceProxyHead
from recil.models.resnet import ResNet
from recil.training.execute import phases_of, run_image_step
from recil.training.loop import with_all_frozen
from tests.support.learning import new_method

FIRST = Task(0, (5, 5))
SECOND = Task(2, (5, 5, 2))
IMAGE = torch.tensor([[1.0, 0]])


class Identity(Backbone):
    width = 2

    def __init__(self):
        super().__init__()
        self.offset = torch.nn.Parameter(torch.zeros(2))

    def forward(self, images):
        pooled = images + self.offset
        return Features(pooled, [pooled[:, :, None, None]])


def set_odds(head, odds, column=0):
    head.weight.data.zero_()
    head.weight.data[:, column] = torch.tensor(odds).log()


def second_task(name, head=lambda method: method.network.head, task=SECOND, **changes):
    """Return a method grown for `task`. Its old model's odds are 9:1, or 3:1 at temperature 2."""
    method = new_method(name, Budget(per_class=1), Identity, **changes)
    method.grow(FIRST)
    set_odds(head(method), [9, 1])
    method.grow(task)
    return method


def losses(method, label, task=SECOND, image=IMAGE):
    """Return the total loss of each phase of `task`, for one image."""
    batch = Batch(image, torch.tensor([label]), frozen={})
    totals = []
    for phase in phases_of(method, task):
        objective = phase.bind(task)
        loss = objective.loss(with_all_frozen(batch, objective))
        totals.append(total(loss).item())
    return totals


# For a student whose odds are 1:4:5, so 1:2 on the old classes at temperature 2.
LABEL_LOSS = -log(0.5)
TEACHER_LOSS = -0.75 * log(1 / 3) - 0.25 * log(2 / 3)


@pytest.mark.parametrize(
    ("name", "head", "expected"),
    [
        ("replay", lambda method: method.network.head, LABEL_LOSS),
        ("icarl", lambda method: method.learner.head, LABEL_LOSS + TEACHER_LOSS),
        ("wa", lambda method: method.network.head, LABEL_LOSS / 3 + 2 * TEACHER_LOSS / 3),
    ],
)
def test_the_baselines(name, head, expected):
    method = second_task(name, head)
    set_odds(head(method), [1, 4, 5])
    assert losses(method, label=2) == pytest.approx([expected])


@pytest.mark.parametrize(("all_logits", "chance"), [(False, 3 / 8), (True, 3 / 10)])
def test_finetune(all_logits, chance):
    task = Task(2, (5, 5, 5, 5))
    method = second_task("finetune", task=task, all_logits=all_logits)
    set_odds(method.network.head, [1, 1, 3, 5])
    assert losses(method, label=2, task=task) == pytest.approx([-log(chance)])


@pytest.mark.parametrize(
    ("label", "main", "auxiliary"), [(0, 0.1, 0.2), (1, 0.4, 0.2), (2, 0.5, 0.8)]
)
def test_der_counts_all_old_classes_as_one_in_its_auxiliary_loss(label, main, auxiliary):
    method = second_task("der")
    set_odds(method.network.head, [1, 4, 5], column=2)  # from the new branch
    set_odds(method.auxiliary_head, [1, 4])
    assert losses(method, label) == pytest.approx([-log(main) - log(auxiliary)])


@pytest.mark.parametrize(
    ("count_new_images", "weights"), [(True, (9 / 8, 9 / 8, 3 / 4)), (False, (6 / 5, 6 / 5, 3 / 5))]
)
def test_foster(count_new_images, weights):
    # At β = 1/2, one exemplar weighs 1, two new images 2/3, and infinitely many 1/2.
    betas = {"boosting_beta": 0.5, "compression_beta": 0.5}
    method = second_task("foster", count_new_images=count_new_images, **betas)
    set_odds(method.boosted.head, [1, 4, 5])
    set_odds(method.branch_head, [1, 1, 6])
    set_odds(method.network.head, [1, 4, 49])  # 1:2:7 at temperature 2

    divided = [odds ** (1 / weight) for odds, weight in zip((1, 4, 5), weights, strict=True)]
    boosting = -log(divided[2] / sum(divided)) - log(6 / 8) + TEACHER_LOSS

    target = [sqrt(odds) * weight for odds, weight in zip((1, 4, 5), weights, strict=True)]
    weighted_logs = target[0] * log(0.1) + target[1] * log(0.2) + target[2] * log(0.7)
    compression = -weighted_logs / sum(target)
    assert losses(method, label=2) == pytest.approx([boosting, compression])


def test_podnet():
    method = new_method("podnet", backbone=Identity, proxies_per_class=1)
    method.grow(FIRST)
    method.grow(SECOND)
    method.network.backbone.offset.data = torch.tensor([-1.0, 1])  # its feature turns to (0, 1)
    method.head.proxies[0].data = torch.tensor([[1.0, 0], [0, -1]])
    method.head.proxies[1].data = torch.tensor([[0.0, 1]])
    # The cosines are (0, -1, 1). The pooled maps are √2 apart, and the features at a right angle.
    expected = log(1 + 1 / e + 1 / e**2) + sqrt(3) * (5 * sqrt(2) + 1)
    assert losses(method, label=2) == pytest.approx([expected] * 2)


def test_pod_aanets_head_is_a_squared_distance():
    head = DistanceProxyHead(width=2, proxies_per_class=1)
    head.add_classes(3)
    head.proxies[0].data = torch.tensor([[2.0, 0], [0, 2], [-2, 0]])
    assert head(torch.tensor([[3.0, 0]])).tolist() == [[0, -2, -4]]


def pod_aanet_in_its_second_task():
    """Each of its two stages doubles its input, through a 1 × 1 convolution."""

    def doubling():
        conv = torch.nn.Conv2d(2, 2, 1, bias=False)
        conv.weight.data = 2 * torch.eye(2)[:, :, None, None]
        return torch.nn.Sequential(conv)

    def backbone():
        resnet = ResNet(torch.nn.Conv2d(2, 2, 1), torch.nn.Identity(), (2, 2), blocks_per_stage=1)
        resnet.layer1 = doubling()
        resnet.layer2 = doubling()
        resnet.pretrained = True
        resnet.stem = lambda images: images
        return resnet

    method = new_method("pod-aanet", backbone=backbone, proxies_per_class=1)
    method.grow(FIRST)
    method.grow(SECOND)
    return method


def test_pod_aanet_fuses_its_branches_after_each_stage():
    backbone = pod_aanet_in_its_second_task().network.backbone
    backbone.stable.layer1[0].parametrizations.weight[0].scales.data *= 3
    backbone.plastic.layer2[0].weight.data *= 2
    # (6 + 2) / 2, and then (2 × 4 + 4 × 4) / 2. Fusing only at the end would give (12 + 8) / 2.
    maps = backbone(torch.tensor([1.0, 0]).view(1, 2, 1, 1)).maps
    assert [feature_map.flatten().tolist() for feature_map in maps] == [[4, 0], [12, 0]]


def test_pod_aanet():
    method = pod_aanet_in_its_second_task()
    # The first stage stays as the teacher's. The second turns (2, 0) into (4, 4).
    method.network.backbone.plastic.layer2[0].weight.data[1, 0] = 4
    method.head.proxies[0].data = torch.tensor([[1.0, -1], [-1, -1]])
    method.head.proxies[1].data = torch.tensor([[1.0, 1]])
    # The squared distances are (2, 4, 0). The second maps, and the features, are 45° apart.
    spatial = (0 + sqrt(2 - sqrt(2))) / 2
    flat = 1 - sqrt(0.5)
    expected = log(1 + 1 / e**2 + 1 / e**4) + sqrt(3) * (3 * spatial + flat)
    image = torch.tensor([1.0, 0]).view(1, 2, 1, 1)
    assert losses(method, label=2, image=image) == pytest.approx([expected] * 2)


def test_fosters_student_learns_its_teachers_odds_times_the_squared_class_weights():
    method = second_task("foster", compression_beta=0.5)
    set_odds(method.boosted.head, [1, 4, 5])
    objective = method.compression(SECOND)
    batch = with_all_frozen(Batch(IMAGE, torch.tensor([2]), {}), objective)
    optimiser = torch.optim.SGD(method.network.head.parameters(), lr=5)
    for _ in range(300):
        optimiser.zero_grad()
        total(objective.loss(batch)).backward()
        optimiser.step()
    odds = method.network(batch.images).logits[0].exp()
    # The weights are 1 : 1 : 2/3, and act on the roots of the odds.
    assert (odds / odds[0]).tolist() == pytest.approx([1, 4, 5 * 4 / 9], rel=1e-3)


@pytest.mark.parametrize(("all_logits", "chance"), [(False, 3 / 8), (True, 3 / 13)])
def test_lwf(all_logits, chance):
    task = Task(2, (5, 5, 5, 5))
    method = second_task("lwf", task=task, all_logits=all_logits)
    set_odds(method.network.head, [1, 4, 3, 5])
    assert losses(method, label=2, task=task) == pytest.approx([-log(chance) + 3 * TEACHER_LOSS])


def estimate_fisher(method, task, labels):
    batches = [Batch(IMAGE, torch.tensor([label]), {}) for label in labels]
    run_image_step(method.plan(task)[-1], method, batches)
    return method.fisher["head.bias"].tolist()


def test_ewc_averages_squared_gradients_caps_them_and_blends_the_tasks():
    # A bias's gradient is its class's chance, minus 1 for the true class.
    method = new_method("ewc", backbone=Identity, fisher_limit=0.3)
    method.grow(FIRST)
    set_odds(method.network.head, [3, 1])
    assert estimate_fisher(method, FIRST, [0, 0]) == pytest.approx([1 / 16, 1 / 16])

    method.grow(SECOND)
    set_odds(method.network.head, [1, 6, 3])
    expected = [(2 / 16 + 0.01) / 3, (2 / 16 + 0.3) / 3, 0.3]  # 0.36 and 0.49 are capped
    assert estimate_fisher(method, SECOND, [2]) == pytest.approx(expected)


def test_ewc_penalises_the_old_rows_distance_from_where_the_task_began():
    method = second_task("ewc", all_logits=True, penalty_weight=10)
    method.fisher = {"head.bias": torch.tensor([0.5, 0.25])}
    objective = method.objective(SECOND)
    method.network.head.bias.data += torch.tensor([1.0, 2, 3])

    terms = objective.loss(Batch(IMAGE, torch.tensor([2]), {}))
    assert terms["penalty"].item() == pytest.approx(10 / 2 * (0.5 * 1 + 0.25 * 4))


def test_bic_distils_and_then_corrects_only_the_new_logit():
    method = second_task("bic", head=lambda method: method.learner.head)
    set_odds(method.learner.head, [1, 4, 5])
    method.correction.scale.data.fill_(2)
    method.correction.shift.data.fill_(log(3 / 5))  # the new class's odds become 25 · 3/5

    training_loss = LABEL_LOSS / 3 + 2 * TEACHER_LOSS / 3
    correction_loss = -log(15 / 20) + 0.1 * log(3 / 5) ** 2 / 2
    assert losses(method, label=2) == pytest.approx([training_loss, correction_loss])
    assert method.network(IMAGE).logits.exp().tolist() == [pytest.approx([1, 4, 15])]


def test_derpp_matches_only_the_logits_that_were_stored():
    method = second_task("derpp")
    set_odds(method.network.head, [1, 4, 5])
    method.stored_ids = torch.tensor([3, 7])
    method.stored_logits = torch.tensor([[9, 9], [2, nan]])

    # A new image, an exemplar for its logits, and one for its label.
    batch = Batch(IMAGE.repeat(3, 1), torch.tensor([2, 0, 1]), {}, ids=torch.tensor([11, 7, 3]))
    terms = {name: term.item() for name, term in method.objective(SECOND).loss(batch).items()}
    expected = {"classification": -log(0.5), "stored logits": 0.1 * 4, "replay": -0.5 * log(0.4)}
    assert terms == pytest.approx(expected)


def test_derpp_keeps_an_exemplars_first_logits_and_drops_those_of_other_images():
    method = second_task("derpp")
    set_odds(method.network.head, [1, e, e**2])
    method.stored_ids = torch.tensor([3, 7])
    method.stored_logits = torch.tensor([[9.0, 9], [5, 6]])

    method.store_logits(
        [Batch(IMAGE.repeat(2, 1), torch.tensor([2, 1]), {}, torch.tensor([11, 7]))]
    )
    assert method.stored_ids.tolist() == [7, 11]
    expected = torch.tensor([[5, 6, nan], [0, 1, 2]])
    torch.testing.assert_close(method.stored_logits, expected, equal_nan=True)


def test_memo_adds_an_auxiliary_loss():
    method = new_method("memo")
    method.grow(FIRST)
    method.grow(SECOND)
    for head, odds in [(method.network.head, [1, 4, 5]), (method.auxiliary_head, [1, 4])]:
        head.weight.data.zero_()
        head.bias.data = torch.tensor(odds).log()
    images = torch.randn(1, 3, 32, 32)
    assert losses(method, label=1, image=images) == pytest.approx([-log(0.4) - log(0.2)])


def test_slca_trains_on_the_new_classes_and_aligns_on_logits_of_unit_norm():
    task = Task(2, (5, 5, 5, 5))
    method = second_task("slca", head=lambda method: method.learner.head, task=task)
    set_odds(method.learner.head, [1, 1, 3, 5])
    assert losses(method, label=2, task=task) == pytest.approx([-log(3 / 8)])

    # The tasks' norms are 5 and 15, so the temperature of 0.1 undoes their mean.
    loss = method.alignment_loss(torch.tensor([[3.0, 4, 9, 12]]), torch.tensor([2]))
    assert loss.item() == pytest.approx(log(e**3 + e**4 + e**9 + e**12) - 9)


def test_bic_holds_out_a_tenth_of_the_exemplars_that_there_are():
    method = new_method("bic", Budget(total=2000))
    _, correction = phases_of(method, Task(2, (30, 30, 30)))
    assert correction.data.per_class == 3
