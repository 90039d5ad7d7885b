import numpy as np
import pytest
from scipy.special import softmax

from recil.experiment.calibration import fit_temperature


@pytest.mark.parametrize("scale", [0.02, 1, 30])
def test_the_temperature_that_drew_the_labels_is_found(scale):
    dice = np.random.default_rng(1)
    logits = dice.normal(0, 2, (5000, 6))
    labels = (logits + dice.gumbel(size=logits.shape)).argmax(1)  # a draw from their softmax
    assert fit_temperature(scale * logits, labels) == pytest.approx(scale, rel=0.05)


def test_few_right_answers_do_not_make_a_model_certain():
    logits = np.array([[1.0, 0.0]] * 9)
    temperature = fit_temperature(logits, np.zeros(9, int))
    assert softmax(logits[0] / temperature)[0] == pytest.approx(9.5 / 10, abs=1e-4)
    assert fit_temperature(np.ones((3, 1)), np.zeros(3, int)) == 1
