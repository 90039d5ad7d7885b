"""Two tests of a share, such as an error rate, that may be read after every trial.

Both multiply likelihood ratios. Unlike a binomial test, they stay valid however often one looks.
"""

import math
from statistics import fmean

# Right at the limit, false alarms are at least so many trials apart on average. In simulation, at a
# limit of 10%, 2% of the streams of 1,000 trials have one.
_ALARM_RATIO = 2000
_SUSPICIOUS_RATIO = 10
_RISE_IN_ODDS = 3  # what the alarm is most sensitive to

_PROOF_RATIO = 20  # 95% confidence, by Ville's inequality
_LOWER_SHARES = (0.1, 0.4, 0.7)  # of the limit


class RiseDetector:
    """Page's CUSUM: notices when the share of failures has risen above a limit, from 0 to 1.

    Attributes:
        trials: How many trials the present evidence of a rise rests on.
        failures: How many of those have failed.
    """

    def __init__(self, limit: float) -> None:
        risen = _RISE_IN_ODDS * limit / (1 - limit + _RISE_IN_ODDS * limit)
        self._failure_step = math.log(risen / limit)
        self._success_step = math.log((1 - risen) / (1 - limit))
        self._log_ratio = 0.0
        self.trials = 0
        self.failures = 0

    def add(self, has_failed: bool, times: int = 1) -> None:
        self._log_ratio += times * (self._failure_step if has_failed else self._success_step)
        self.trials += times
        self.failures += times * has_failed
        if self._log_ratio <= 0:
            self.reset()

    def reset(self) -> None:
        self._log_ratio = 0
        self.trials = 0
        self.failures = 0

    @property
    def has_risen(self) -> bool:
        return self._log_ratio >= math.log(_ALARM_RATIO)

    @property
    def is_suspicious(self) -> bool:
        return self._log_ratio >= math.log(_SUSPICIOUS_RATIO)


class LimitProof:
    """Shows at 95% confidence that the share of failures is below a limit, from 0 to 1."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._ratios = dict.fromkeys((share * limit for share in _LOWER_SHARES), 1.0)
        self.is_complete = False

    def add(self, has_failed: bool) -> None:
        for share in self._ratios:
            if has_failed:
                self._ratios[share] *= share / self._limit
            else:
                self._ratios[share] *= (1 - share) / (1 - self._limit)
        self.is_complete |= fmean(self._ratios.values()) >= _PROOF_RATIO
