import pytest

from recil.config.presets import BUILT_IN_METHODS, FROZEN_BACKBONE_METHODS
from recil.config.resolve import resolve_settings
from recil.methods.podnet import PodNet
from recil.training.engine import TrainingSetup
from recil.training.method_lookup import find_method, method_settings_for


def defaults(method, **options):
    method = find_method(method) if isinstance(method, str) else method
    return method_settings_for(method, resolve_settings("custom", {"data": "photos", **options}))


@pytest.mark.publishes
@pytest.mark.parametrize("name", BUILT_IN_METHODS)
def test_practical_has_defaults_of_its_own_and_paper_has_none(name):
    published = find_method(name).Settings()
    assert defaults(name, profile="paper", pretrained=True) == published != defaults(name)


@pytest.mark.parametrize(
    "options", [{"pretrained": False}, {"backbone": "tiny"}, {"profile": "quick"}]
)
def test_a_network_from_scratch_keeps_the_long_schedules(options):
    assert defaults("podnet", **options) == PodNet.Settings()
    assert defaults("ranpac", **options).balanced


def test_a_subclass_does_not_inherit_values_that_were_tuned_for_its_parent():
    class Own(PodNet):
        pass

    assert defaults(Own) == PodNet.Settings()


@pytest.mark.parametrize(
    ("changes", "optimiser"), [("main.lr=0.01", "adamw"), ("main.optimiser=sgd", "sgd")]
)
def test_a_changed_schedule_keeps_the_rest_of_its_defaults(changes, optimiser):
    assert defaults("podnet", method_settings=changes).main.optimiser == optimiser


def test_no_practical_phase_is_faster_than_the_main_one():
    for name in ("podnet", "pod-aanet"):
        settings = defaults(name)
        assert settings.finetune.lr < settings.main.rate(0.15 * settings.main.epochs, 0.01)


def test_the_weights_that_suit_fine_tuning_are_practicals_alone():
    def weights(**options):
        return resolve_settings("custom", {"data": "photos", **options}).resnet18_weights

    assert weights() == "tv_in1k"
    assert weights(profile="paper", pretrained=True) == weights(pretrained=False) == "a1_in1k"


TRAINED = [name for name in BUILT_IN_METHODS if name not in FROZEN_BACKBONE_METHODS]


def test_all_trained_methods_get_the_same_recipe():
    assert {(defaults(name).first, defaults(name).frozen_stages) for name in TRAINED} == {
        (defaults("joint").first, 2)
    }
    assert defaults("replay", method_settings="frozen-stages=0").frozen_stages == 0


@pytest.mark.parametrize(
    ("photos", "first", "later"), [(20, 12, 12), (130, 12, 4), (640, 6, 3), (16_000, 3, 3)]
)
def test_few_photos_get_more_epochs(photos, first, later):
    training, own = TrainingSetup(16, 0.01, 0.1, "shift"), defaults("replay")
    assert [training.scheduled(one, photos).epochs for one in (own.first, own.later)] == [
        first,
        later,
    ]


def test_only_a_trained_backbone_gets_shifted_photos():
    def augment(**options):
        return resolve_settings("custom", {"data": "photos", **options}).augment

    assert [augment(), augment(method="ranpac"), augment(profile="paper")] == [
        "shift",
        "none",
        "flip",
    ]
