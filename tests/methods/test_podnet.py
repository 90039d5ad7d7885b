from recil.learning.exemplars import Budget
from recil.learning.task import Task
from tests.support.learning import changed, learn, new_method, snapshot

FIRST = Task(0, (6, 6))
SECOND = Task(2, (6, 6, 6))


def test_old_proxies_and_the_teacher_stay_while_the_rest_trains():
    method = new_method("podnet")
    learn(method, FIRST)
    network_before = snapshot(method.network)
    backbone_before = snapshot(method.network.backbone)

    learn(method, SECOND)
    unchanged = network_before.keys() - changed(network_before, method.network)
    assert unchanged == {"head.proxies.0"}
    assert not changed(backbone_before, method.teacher)


def test_fine_tuning_is_balanced_at_the_old_quota():
    method = new_method("podnet", Budget(total=8))
    learn(method, FIRST)
    # Six new images and 2 × 4 exemplars, then 3 × 4 exemplars.
    assert learn(method, SECOND) == 14 + 12
    assert [len(ids) for ids in method.exemplars] == [2, 2, 2]
