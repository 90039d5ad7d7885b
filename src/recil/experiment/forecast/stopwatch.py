"""Times small pieces of work on the device."""

import statistics
from collections.abc import Callable

import torch

from recil.energy.clock import now_s
from recil.training.device import finish_queued_work

# Calls are queued together, so that a GPU is timed as in a run: without waiting between steps.
_CALLS_AT_ONCE = {"cuda": 8}


class Stopwatch:
    def __init__(self, device: torch.device, seconds_each: float) -> None:
        self._device = device
        self._seconds_each = seconds_each
        self.spans: list[tuple[float, float]] = []  # when the main work ran, to average its power

    def once(self, work: Callable[[], object]) -> float:
        finish_queued_work(self._device)
        start_s = now_s()
        work()
        finish_queued_work(self._device)
        return now_s() - start_s

    def repeatedly(self, work: Callable[[], object], share: float = 1, warm_up: int = 1) -> float:
        """Call `work` repeatedly, and return the mean seconds per call.

        Minor work is timed for only a `share` of the usual time. The first `warm_up` calls
        initialise the kernels and are not timed.
        """
        calls = _CALLS_AT_ONCE.get(self._device.type, 1)
        for _ in range(warm_up):
            work()
        start_s, durations_s = now_s(), list[float]()
        while not durations_s or now_s() - start_s < share * self._seconds_each:
            durations_s.append(self.once(lambda: [work() for _ in range(calls)]) / calls)
        if share == 1:
            self.spans.append((start_s, now_s()))
        return statistics.fmean(durations_s)
