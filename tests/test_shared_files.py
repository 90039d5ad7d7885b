"""The files that a run's tasks have in common."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from recil.shared_files import delete_unused, share_weights, whole_model

BACKBONE = np.arange(20_000, dtype=np.float32)


def stored_task(number):
    """Store a model with the common backbone and a head of its own, and return it whole."""
    tensors = {"backbone": BACKBONE, "head": BACKBONE + 1 + number, "bias": BACKBONE[:3]}
    constants = [numpy_helper.from_array(values, name) for name, values in tensors.items()]
    content = helper.make_model(helper.make_graph([], "m", [], [], constants)).SerializeToString()
    path = Path(f"task-{number}.onnx")
    path.write_bytes(content)
    share_weights(path)
    return path, content


def test_two_models_store_their_common_tensor_once_and_come_back_byte_for_byte():
    tasks = [stored_task(0), stored_task(1)]
    assert len(list(Path("shared").iterdir())) == 3
    for path, content in tasks:
        assert path.stat().st_size < 1000
        assert whole_model(path) == content


def test_a_tasks_file_is_an_onnx_model_with_external_data():
    path, _ = stored_task(0)
    assert np.array_equal(numpy_helper.to_array(onnx.load(path).graph.initializer[0]), BACKBONE)


def test_only_what_no_task_refers_to_is_deleted():
    stored_task(0)
    kept, content = stored_task(1)
    delete_unused(Path(), [kept])
    assert len(list(Path("shared").iterdir())) == 2
    assert whole_model(kept) == content


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"damaged")])
def test_the_next_task_mends_a_shared_file(damage):
    first, content = stored_task(0)
    (backbone,) = (file for file in Path("shared").iterdir() if file.read_bytes()[:4] == bytes(4))
    damage(backbone)
    assert whole_model(first) != content
    stored_task(1)
    assert whole_model(first) == content
