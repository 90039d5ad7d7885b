"""Settings that could exhaust the memory are refused."""

from pathlib import Path
from unittest.mock import patch

import pytest

import recil
from recil.config.settings_file import read_named_values
from recil.training.loop import Trainer
from tests.support.runs import small_run


def nested_aliases():
    """Return 12 lines of YAML, each of which stands for nine times the line before."""
    lines = ["a0: &a0 [x]"]
    for level in range(1, 12):
        aliases = ",".join([f"*a{level - 1}"] * 9)
        lines.append(f"a{level}: &a{level} [{aliases}]")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nested_aliases(), "over 200 kB, counting each alias"),
        (f"a: &a {'x' * 1000}\nb: [{'*a,' * 300}]", "over 200 kB"),
        ("# " + "x" * 300_000, "over 200 kB"),
        ("a: " + "[" * 5000 + "]" * 5000, "over 20 levels"),
        ("a: &a [*a]", "not valid YAML"),
    ],
    ids=["aliases", "long alias", "size", "depth", "recursion"],
)
def test_a_settings_file_beyond_a_limit_is_refused(text, cause):
    Path("run.yaml").write_text(text)
    with pytest.raises(recil.InputError, match=cause):
        recil.run("custom", config="run.yaml")


def test_an_ordinary_alias_works():
    Path("run.yaml").write_text("method_settings:\n  main: &main {epochs: 9}\n  finetune: *main\n")
    assert read_named_values(Path("run.yaml"))["method_settings"]["finetune"] == {"epochs": "9"}


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 10**9},
        {"epoch_scale": 10**9},
        {"method": "ranpac", "method_settings": {"random_features": 10**9}},
        {"method_settings": {"proxies_per_class": 10**9}},
        {"method_settings": {"main.epochs": 10**9}},
        {"method": "layer-lda", "method_settings": {"rotations": 10**9}},
    ],
)
def test_a_setting_that_sizes_an_allocation_has_a_limit(options):
    with pytest.raises(recil.InputError, match=r"cannot be 1000000000.\n.*less than or equal to"):
        small_run("nowhere", [2], **options)


def test_a_grid_has_a_limit():
    with pytest.raises(recil.InputError, match="1,000,000 combinations"):
        recil.sweep("custom", seed=range(1000), order_seed=range(1000))


def test_no_batch_is_larger_than_the_data(photos):
    with patch.object(Trainer, "step", autospec=True, side_effect=Trainer.step) as step:
        small_run(photos, [3], method="finetune", batch_size=4096)
    batch_sizes = {len(call.args[1]) for call in step.call_args_list}
    assert batch_sizes == {24}
