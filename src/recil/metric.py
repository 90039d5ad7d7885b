"""The keys of the metrics in `results.json` and in MLflow. docs/results.md has their meanings.

docs/contributing.md says how to add one. A key is `group/name`, and ends in its unit if it has one.
An unknown figure is left out, and never recorded as 0 or NaN. Whatever reads a metric must allow
for older runs that lack it. A key that has been released must not change.
"""

# Of a task: accuracy, in percent
ACCURACY_TOP1 = "accuracy/top1"
ACCURACY_TOP5 = "accuracy/top5"
ACCURACY_TEST = "accuracy/test"
ACCURACY_OLD = "accuracy/old"
ACCURACY_NEW = "accuracy/new"
ACCURACY_PARTIAL = "accuracy/partial"
ACCURACY_NME = "accuracy/nme"
ACCURACY_TEACHER = "accuracy/teacher"
ACCURACY_CONTEXT = "accuracy/context/"  # a prefix, which a context's name follows
FORGETTING = "forgetting/points"

# Of a task: its cost
TIME_TRAIN_S = "time/train_s"
TIME_OVERHEAD_S = "time/overhead_s"
TIME_SHARED_S = "time/shared_s"
ENERGY_GROSS_KWH = "energy/gross_kwh"
ENERGY_NET_KWH = "energy/net_kwh"
ENERGY_SHARED_KWH = "energy/shared_kwh"
ENERGY_MEAN_W = "energy/mean_w"
ENERGY_BASELINE_W = "energy/baseline_w"
ENERGY_COVERAGE = "energy/coverage"
FLOPS_TRAIN = "flops/train"
SYSTEM_CPU_PERCENT = "system/cpu_percent"
SYSTEM_GPU_PERCENT = "system/gpu_percent"
SYSTEM_PEAK_MEMORY_MB = "system/peak_memory_mb"

# Of a task: its data and its model
DATA_CLASSES = "data/classes"
MEMORY_EXEMPLARS = "memory/exemplars"
MEMORY_TOTAL_MB = "memory/total_mb"
FLOPS_INFERENCE = "flops/inference"
MODEL_PARAMS = "model/params"
MODEL_ONNX_MB = "model/onnx_mb"
MODEL_LATENCY_MS = "model/latency_ms"
INT8_LOST_POINTS = "int8/lost_points"
INT8_SPEED_UP = "int8/speed_up"

# Of a task whose model has a second opinion. The figures above are then those of the mix.
MODEL_DOUBTFUL_PERCENT = "model/doubtful_percent"
FLOPS_INFERENCE_WORST = "flops/inference_worst"
MODEL_LATENCY_WORST_MS = "model/latency_worst_ms"

# Of a task: the threshold that limits wrong answers (--max-error)
PROMISE_MAX_ERROR = "promise/max_error"
PROMISE_CERTIFIED = "promise/certified"
PROMISE_AUTOMATED = "promise/automated"
PROMISE_AUTOMATED_AT = "promise/automated_at_"  # a prefix, which a target in percent follows
PROMISE_TEST_AUTOMATED = "promise/test_automated"
PROMISE_TEST_WRONG = "promise/test_wrong"

# Of a task: the threshold for parts that were not learned (--unknown)
UNKNOWN_THRESHOLD = "unknown/threshold"
UNKNOWN_KNOWN_REFUSED = "unknown/known_refused"
UNKNOWN_TEST_REFUSED = "unknown/test_refused"
UNKNOWN_LOOKALIKES_REFUSED = "unknown/lookalikes_refused"
UNKNOWN_LOOKALIKES_LOW = "unknown/lookalikes_low"
UNKNOWN_LOOKALIKES_HIGH = "unknown/lookalikes_high"

# In MLflow only, where the step is the second since the first reading
POWER_W = "power/meter_w"

# Of a job, which is one whole command
JOB_TIME_S = "job/time_s"
JOB_CPU_S = "job/cpu_s"
JOB_NET_KWH = "job/net_kwh"
JOB_COVERAGE = "job/coverage"

# Of a run: accuracy, in percent
SUMMARY_ACCURACY_AVG = "summary/accuracy_avg"
SUMMARY_ACCURACY_AVG_LOW = "summary/accuracy_avg_low"
SUMMARY_ACCURACY_AVG_HIGH = "summary/accuracy_avg_high"
SUMMARY_ACCURACY_LAST = "summary/accuracy_last"
SUMMARY_ACCURACY_AUC = "summary/accuracy_auc"
SUMMARY_FORGETTING = "summary/forgetting"
SUMMARY_BACKWARD_TRANSFER = "summary/backward_transfer"
SUMMARY_TEST_AVG = "summary/test_avg"
SUMMARY_TEST_AVG_LOW = "summary/test_avg_low"
SUMMARY_TEST_AVG_HIGH = "summary/test_avg_high"
SUMMARY_TEST_LAST = "summary/test_last"

# Of a run: the cost of training
SUMMARY_TIME_TRAIN_S = "summary/time_train_s"
SUMMARY_TIME_JOBS_S = "summary/time_jobs_s"
SUMMARY_ENERGY_GROSS_KWH = "summary/energy_gross_kwh"
SUMMARY_ENERGY_NET_KWH = "summary/energy_net_kwh"
SUMMARY_ENERGY_JOBS_KWH = "summary/energy_jobs_kwh"
SUMMARY_ENERGY_LOST_KWH = "summary/energy_lost_kwh"
SUMMARY_CO2_G = "summary/co2_g"
SUMMARY_FLOPS_TRAIN = "summary/flops_train"

# Of a run: the cost of one prediction
SUMMARY_INFERENCE_J = "summary/inference_j"
SUMMARY_STATION_J = "summary/station_j"
SUMMARY_STATION_CPU_MS = "summary/station_cpu_ms"


def evidence_keys(accuracy_key: str) -> tuple[str, str, str]:
    """Return the keys of the metrics that say how far an accuracy can be trusted.

    Args:
        accuracy_key: The key of an accuracy, such as `accuracy/top1`.

    Returns:
        The keys of its number of photos, and of the lower and upper end of its 95% interval.
    """
    name = accuracy_key.removeprefix("accuracy/")
    return f"photos/{name}", f"interval_low/{name}", f"interval_high/{name}"
