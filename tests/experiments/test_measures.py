"""The measures that papers report: top-5 accuracy, backward transfer and the accuracy matrix."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import recil
from recil.runs.summary import backward_transfer
from tests.support.outputs import read_csv
from tests.support.photos import write_photo
from tests.support.runs import series, small_run

# Its answer is the same for every photo: the earlier a class, the higher its logit.
FIXED_RANKING = """
import torch

from recil.learning import Method, Step


class Ranking(Method):
    keeps_exemplars = False

    def plan(self, task):
        def rank():
            self.network.head.weight.zero_()
            self.network.head.bias.copy_(-torch.arange(task.classes))

        return [Step("ranking", rank)]
"""


def test_backward_transfer_counts_from_when_a_task_was_learned():
    matrix = [[80], [90, 70], [60, 75, 50]]
    assert backward_transfer(matrix) == ((60 - 80) + (75 - 70)) / 2
    assert np.isnan(backward_transfer([[80]]))


def test_a_fixed_ranking_of_eight_classes():
    for index in range(40):
        write_photo(Path(f"photos/{index // 5}/{index}.png"), seed=index)
    Path("ranking.py").write_text(FIXED_RANKING)
    run = small_run("photos", [2, 3, 3], method="ranking.py:Ranking")
    assert series(run, "accuracy/top5") == [None, None, pytest.approx(100 * 5 / 8)]
    assert run.results.summary["summary/backward_transfer"] == 0

    folder = recil.compare(run.folder, cost="flops").folder
    cells = [float(row["accuracy"]) for row in read_csv(folder / "matrix.csv")]
    assert cells == [50, 50, 0, 50, 0, 0]
    assert Image.open(folder / "figures/matrix.png").width > 400
