from pathlib import Path

import pytest

from recil.errors import InputError
from recil.studies.grid import read_grid

GRID_FILE = """
data: [a, b]
seed: 1, 2
lr: 0.5
price-per-kwh: 0.3
grid:
  joint_update: [none, [1, 2]]
  method_settings:
    main: {epochs: [5, 9]}
"""


def test_commas_give_several_values_unless_one_value_has_commas():
    grid = read_grid({"method": "podnet, der", "seed": [1, 2], "increments": "10,5", "lr": "0.1"})
    assert grid.fixed == {"increments": "10,5", "lr": "0.1", "keep_models": 1}
    assert [tuple(point.values()) for point in grid.points()] == [
        ("podnet", 1),
        ("podnet", 2),
        ("der", 1),
        ("der", 2),
    ]


def test_grid_takes_any_setting_and_a_methods_own():
    grid = read_grid({"grid": ["joint-update=none,[13,20],every:6,spatial_weight=1", "seed=1,2"]})
    assert grid.axes == {
        "joint_update": ["none", "13,20", "every:6"],
        "method_settings.spatial_weight": ["1"],
        "seed": ["1", "2"],
    }


def test_a_folder_with_a_comma_in_its_name_is_one_value(tmp_path):
    (tmp_path / "bolts, old").mkdir()
    assert read_grid({"data": "bolts, old"}).fixed["data"] == f"{tmp_path}/bolts, old"


def test_a_files_paths_start_at_its_folder_and_options_override_it(tmp_path):
    Path("study").mkdir()
    Path("study/grid.yaml").write_text(GRID_FILE)
    grid = read_grid({"config": "study/grid.yaml", "seed": "7", "lr": "1,2"})
    assert grid.axes == {
        "joint_update": ["none", ["1", "2"]],
        "method_settings.main.epochs": ["5", "9"],
        "data": [f"{tmp_path}/study/a", f"{tmp_path}/study/b"],
        "lr": ["1", "2"],
    }
    assert grid.fixed["seed"] == "7"
    assert grid.settings.price_per_kwh == 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": "1,2"}, "names no setting"),
        ({"grid": "seed="}, "no value for 'seed'"),
        ({"grid": "joint_update=[1,2"}, "bracket"),
        ({"grid": "meter=none,estimate"}, "cannot vary 'meter'"),
        ({"grid": "seed=1,2", "seed": "3"}, "both in the grid and beside it"),
    ],
)
def test_a_grid_that_cannot_be_read_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        read_grid(options)
