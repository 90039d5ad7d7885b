"""A frozen backbone is exported, run over the validation photos and stored as seldom as can be."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest
from mlflow import MlflowClient

import recil
from recil.config.resolve import resolve_settings
from recil.experiments.network_runner import NetworkRunner
from recil.inference.extractor import Extractor
from recil.runner.pipelines import start_run
from tests.support.runs import SMALL, small_run

POWERED_METHOD = """
from recil.methods.simplecil import SimpleCil

class Powered(SimpleCil):
    class Settings(SimpleCil.Settings):
        power: float = 1

    def build_network(self, backbone):
        power = self.settings.power
        backbone.register_forward_hook(
            lambda _, images, output: output._replace(pooled=output.pooled.abs() ** power)
        )
        return super().build_network(backbone)
"""


def test_cells_whose_own_method_changes_the_backbone_share_nothing_of_it(photos):
    Path("own.py").write_text(POWERED_METHOD)

    def answers(power, out, shared_folder):
        options = SMALL | {"data": photos, "increments": "6", "method": "own.py:Powered"}
        options |= {"method_settings": {"power": power}, "out": out}
        run = start_run(resolve_settings("custom", options), shared_folder=shared_folder)
        return run.answers_file(0).read_text()

    first = answers(1, "first", Path("shared"))
    second = answers(3, "second", Path("shared"))
    assert second != first
    assert second == answers(3, "alone", None)


def test_cells_share_the_export_the_validation_features_and_the_weights(photos, monkeypatch):
    def cell(method, out, shared_folder):
        options = SMALL | {"data": photos, "increments": "3,3", "method": method, "out": out}
        return start_run(resolve_settings("custom", options), shared_folder=shared_folder)

    alone = cell("ranpac", "alone", None)
    first = cell("simplecil", "first", Path("shared"))
    monkeypatch.delattr(Extractor, "export")
    monkeypatch.setattr(NetworkRunner, "_extract", lambda *_: pytest.fail())
    second = cell("ranpac", "second", Path("shared"))

    assert second.results.deployed == 1
    assert second.answers_file(1).read_text() == alone.answers_file(1).read_text()
    assert second.initial_weights_file.samefile(first.initial_weights_file)


@pytest.mark.publishes
def test_a_local_store_has_a_model_once_and_an_update_leaves_the_earlier_one_whole(photos):
    run = small_run(photos, [2], method="simplecil")
    client = MlflowClient()
    published = client.get_run(run.results.mlflow["run_id"])
    (output,) = published.outputs.model_outputs
    location = client.get_logged_model(output.model_id).artifact_location
    logged = Path(urlsplit(location).path, "data/model.onnx")
    assert logged.samefile(Path(urlsplit(published.info.artifact_uri).path, "model.onnx"))

    content = (run.folder / "model.onnx").read_bytes()
    assert recil.update(run.folder, settle_seconds=0).has_task
    assert logged.read_bytes() == content


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_further_task_stores_no_further_backbone(photos):
    options = {"method": "simplecil", "backbone": "resnet18", "pretrained": False}
    two_tasks = small_run(photos, [3, 3], keep_models=2, out="two", **options)
    model_bytes = (two_tasks.folder / "model.onnx").stat().st_size
    assert model_bytes > 40e6
    # The initial weights, and the backbone once for torch and once for ONNX.
    assert size_of(two_tasks.folder / "checkpoints") < 3.2 * model_bytes

    recil.rollback(two_tasks.folder)
    assert recil.Predictor(two_tasks.folder).classes == ["a", "b", "c"]
