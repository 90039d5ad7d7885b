import pytest

from recil.config.presets import BUILT_IN_METHODS, PRETRAINED_METHODS
from recil.config.resolve import resolve_settings
from recil.methods.podnet import PodNet
from recil.training.engine import TrainingSetup
from recil.training.method_lookup import find_method, method_settings_for

TRAINED_METHODS = [name for name in BUILT_IN_METHODS if name not in PRETRAINED_METHODS]


def run_settings(**options):
    return resolve_settings("custom", {"data": "photos", **options})


def method_defaults(name, **options):
    return method_settings_for(find_method(name), run_settings(**options))


@pytest.mark.parametrize("name", BUILT_IN_METHODS)
def test_practical_has_defaults_of_its_own_and_paper_has_none(name):
    published = find_method(name).Settings()
    assert method_defaults(name, profile="paper", pretrained=True) == published
    assert method_defaults(name) != published


@pytest.mark.parametrize(
    "options", [{"pretrained": False}, {"backbone": "tiny"}, {"profile": "quick"}]
)
def test_a_network_from_scratch_keeps_the_long_schedules(options):
    assert method_defaults("podnet", **options) == PodNet.Settings()
    assert method_defaults("ranpac", **options).balanced


def test_a_subclass_does_not_inherit_values_that_were_tuned_for_its_parent():
    class Subclass(PodNet):
        pass

    assert method_settings_for(Subclass, run_settings()) == PodNet.Settings()


@pytest.mark.parametrize(
    ("changes", "optimiser"), [("main.lr=0.01", "adamw"), ("main.optimiser=sgd", "sgd")]
)
def test_a_changed_schedule_keeps_the_rest_of_its_defaults(changes, optimiser):
    assert method_defaults("podnet", method_settings=changes).main.optimiser == optimiser


@pytest.mark.parametrize("name", ["podnet", "pod-aanet"])
def test_practical_fine_tuning_has_a_lower_learning_rate_than_the_main_phase(name):
    settings = method_defaults(name)
    main_lr = settings.main.rate(0.15 * settings.main.epochs, 0.01)
    assert settings.finetune.lr < main_lr


def test_the_weights_that_suit_fine_tuning_are_practicals_alone():
    assert run_settings().resnet18_weights == "tv_in1k"
    assert run_settings(profile="paper", pretrained=True).resnet18_weights == "a1_in1k"
    assert run_settings(pretrained=False).resnet18_weights == "a1_in1k"


@pytest.mark.parametrize("name", TRAINED_METHODS)
def test_all_trained_methods_start_alike(name):
    settings = method_defaults(name)
    assert settings.first == method_defaults("joint").first
    assert settings.frozen_stages == 2


def test_the_frozen_stages_can_be_unfrozen():
    assert method_defaults("replay", method_settings="frozen-stages=0").frozen_stages == 0


@pytest.mark.parametrize(
    ("photo_count", "first_epochs", "later_epochs"),
    [(20, 12, 12), (130, 12, 4), (640, 6, 3), (16_000, 3, 3)],
)
def test_few_photos_get_more_epochs(photo_count, first_epochs, later_epochs):
    training = TrainingSetup(16, 0.01, 0.1, "shift")
    settings = method_defaults("replay")
    assert training.scheduled(settings.first, photo_count).epochs == first_epochs
    assert training.scheduled(settings.later, photo_count).epochs == later_epochs


def test_only_a_trained_backbone_gets_shifted_photos():
    assert run_settings().augment == "shift"
    assert run_settings(method="ranpac").augment == "none"
    assert run_settings(profile="paper").augment == "flip"
