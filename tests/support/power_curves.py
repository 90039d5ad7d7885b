"""A power curve whose energy is known exactly."""

import math
import time


class SineCurve:
    """Watts by Unix time: `mean_w + amplitude_w * sin(t / scale_s)`, with t = 0 at its creation."""

    def __init__(self, mean_w, amplitude_w, scale_s):
        self.mean_w = mean_w
        self.amplitude_w = amplitude_w
        self.scale_s = scale_s
        self.zero_s = time.time()

    def __call__(self, unix_s):
        return self.mean_w + self.amplitude_w * math.sin(self._angle(unix_s))

    def kwh(self, start_s, duration_s):
        """Return the curve's integral from a Unix time on."""
        cosine_fall = math.cos(self._angle(start_s)) - math.cos(self._angle(start_s + duration_s))
        joules = self.mean_w * duration_s + self.amplitude_w * self.scale_s * cosine_fall
        return joules / 3.6e6

    def kwh_of_task(self, task):
        return self.kwh(task.started.timestamp(), task.metrics["time/train_s"])

    def _angle(self, unix_s):
        return (unix_s - self.zero_s) / self.scale_s
