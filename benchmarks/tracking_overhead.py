"""Times a tracker in a fresh process, and prints the figures as JSON.

Usage: tracking_overhead.py recil|codecarbon METER
"""

import json
import sys
import time

WINDOWS = 100
WATCHING_S = 30


def start_recil(meter):
    import recil

    run = recil.track("benchmark", meter=meter, baseline_watts=60)
    return lambda: run.start_task(1), run.end_task


def start_codecarbon(_meter):
    from codecarbon import OfflineEmissionsTracker

    # It measures once a second, as recil does. Its default is every 15 s.
    tracker = OfflineEmissionsTracker(
        country_iso_code="DEU", measure_power_secs=1, log_level="error", save_to_file=False
    )
    tracker.start()
    return tracker.start_task, tracker.stop_task


def timed_ms(work):
    started_s = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started_s)


name, meter = sys.argv[1:]
started_s = time.perf_counter()
start_task, end_task = {"recil": start_recil, "codecarbon": start_codecarbon}[name](meter)
figures = {"import and start, s": time.perf_counter() - started_s}

if name == "recil":  # CodeCarbon stops sampling in a task, so it is watched outside one
    start_task()
started_cpu_s = time.process_time()
time.sleep(WATCHING_S)
figures["load, % of a core"] = 100 * (time.process_time() - started_cpu_s) / WATCHING_S
if name == "recil":
    end_task()

times_ms = {"start": [], "end": []}
for _ in range(WINDOWS):
    times_ms["start"].append(timed_ms(start_task))
    time.sleep(0.05)
    times_ms["end"].append(timed_ms(end_task))
    time.sleep(0.05)
for end, durations_ms in times_ms.items():
    figures[f"a window's {end}, median, ms"] = sorted(durations_ms)[WINDOWS // 2]
    figures[f"a window's {end}, slowest, ms"] = max(durations_ms)
print(json.dumps(figures), flush=True)
