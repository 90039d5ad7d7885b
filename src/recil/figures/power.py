"""The power log, with the tasks marked."""

from pathlib import Path

import numpy as np

from recil.energy.power_log import LONGEST_GAP_S, PowerLog
from recil.energy.sources import SOURCE_MEANINGS
from recil.figures.style import BLUE, GREY, RED, new_figure, save, tidy
from recil.runs.results import EnergyOrigin, Results

# The longest span that each unit serves, and its length, in seconds.
_TIME_UNITS = {"seconds": (300, 1), "minutes": (3 * 3600, 60), "hours": (np.inf, 3600)}


def plot_power(results: Results, origin: EnergyOrigin, log: PowerLog, path: Path) -> None:
    zero_s = log.times_s[0]
    times_s, power_w = np.array(log.times_s) - zero_s, np.array(log.power_w)
    span_s = times_s[-1]
    unit, unit_s = next((name, s) for name, (up_to_s, s) in _TIME_UNITS.items() if span_s < up_to_s)
    # NaN breaks the line, so that a gap is not drawn as if it had been read.
    gaps = np.flatnonzero(np.diff(times_s) > LONGEST_GAP_S) + 1
    times_s, power_w = np.insert(times_s, gaps, np.nan), np.insert(power_w, gaps, np.nan)

    figure = new_figure(f"{results.title}\nPower, {SOURCE_MEANINGS[origin.source]}", 13, 4.8)
    axes = figure.subplots()
    axes.plot(times_s / unit_s, power_w, color="black", linewidth=0.9, label="power")
    axes.axhline(
        origin.baseline_w, color=GREY, linestyle="--", label=f"idle, {origin.baseline_w:.1f} W"
    )
    labels = {"joint": "joint task", "incremental": "incremental task"}
    numbered_s = -np.inf
    for task in results.tasks:
        start_s = task.started.timestamp() - zero_s
        end_s = start_s + task.metrics["time/train_s"]
        colour = RED if task.kind == "joint" else BLUE
        label = labels.pop(task.kind, None)
        axes.axvspan(start_s / unit_s, end_s / unit_s, color=colour, alpha=0.2, lw=0, label=label)
        middle_s = (start_s + end_s) / 2
        if middle_s - numbered_s > span_s / 65:  # else two numbers would overlap
            above = axes.get_xaxis_transform()
            axes.text(middle_s / unit_s, 1.01, str(task.task), transform=above, ha="center", size=8)
            numbered_s = middle_s
    axes.set(xlabel=unit, ylabel="W", xlim=(0, None))
    axes.set_ylim(0, 1.08 * max(np.nanmax(power_w), origin.baseline_w, 1))
    tidy(axes)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    save(figure, path)
