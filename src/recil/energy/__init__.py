"""Measures the time and energy of training. Start at `metering`, where a task is metered.

- `sources` opens the meter that `--meter` names. `meter` has the interface of all meters.
- `sampler` reads the meter into a `power_log`, which `integration` turns into joules.
- `baseline` measures the idle power, and `utilisation` the machine's load.
- `shelly`, `tasmota`, `home_assistant` and `redfish` are network meters, built on `http_meter`.
- `nvml`, `rapl` and `estimate` are counters inside the host. `calibration` fits the estimate.
"""
