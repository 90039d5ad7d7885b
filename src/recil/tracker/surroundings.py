"""Finds out where the user's code runs: its rank, its GPUs and its open MLflow run.

Nothing here imports torch or MLflow. Each is asked only if the user's code has imported it.
"""

import os
import sys

from recil.energy.nvml import installed_gpus
from recil.errors import InputError
from recil.host import Gpu, gpus_are_hidden
from recil.runs.link import Link, anchored, environment_link, environment_uri, without_password

# Those of torchrun, Open MPI, Lightning and Slurm. The first that is set decides.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "LOCAL_RANK", "SLURM_PROCID")


def is_first_rank() -> bool:
    """Return False in all but the first process of a distributed training."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    ranks = [os.environ[name] for name in _RANK_VARIABLES if name in os.environ]
    is_on_first_node = os.environ.get("NODE_RANK", "0") == "0"
    return is_on_first_node and (not ranks or ranks[0] in ("0", "-1"))  # -1 means undistributed


def gpus_of(device: str) -> tuple[Gpu | None, list[str]]:
    """Return the GPUs that `--device` names, and their names. No CUDA context is made."""
    if device == "cpu" or gpus_are_hidden():
        return None, []
    names_by_uuid = installed_gpus()
    uuids = _in_cudas_order(names_by_uuid)
    if uuids is None:  # all of them include the right ones, and the baseline covers the others
        uuids = list(names_by_uuid)
    elif number := device.partition(":")[2]:
        uuids = uuids[int(number) :][:1]

    if not uuids and device != "auto":
        raise InputError(f"There is no {device}.", "Leave --device out.")
    if not uuids:
        return None, []
    gpu = Gpu(tuple(uuids), start=lambda: None, finish_queued_work=_finish_queued_work)
    return gpu, [names_by_uuid[uuid] for uuid in uuids]


def _in_cudas_order(names_by_uuid: dict[str, str]) -> list[str] | None:
    """Return the visible GPUs as CUDA numbers them, or None if only CUDA could tell."""
    uuids = list(names_by_uuid)
    # CUDA puts the fastest GPU first, and NVML goes by the bus.
    are_alike = len(set(names_by_uuid.values())) <= 1
    has_same_order = are_alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return uuids if has_same_order else None

    visible = []
    for entry in os.environ["CUDA_VISIBLE_DEVICES"].replace(" ", "").split(","):
        if entry.isdecimal() and has_same_order:
            matches = uuids[int(entry) :][:1]
        else:
            matches = [uuid for uuid in uuids if uuid.startswith(entry)]
        if len(matches) != 1:
            return None
        visible += matches
    return visible


def _finish_queued_work() -> None:
    """Wait for the GPUs on which torch has computed. Asking any other would wake it."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return
    for index in range(torch.cuda.device_count()):
        if torch.cuda.max_memory_reserved(index):
            torch.cuda.synchronize(index)


def mlflow_link() -> tuple[Link, str]:
    """Return where the user's code logs to, and the URI of that store with any password."""
    link = environment_link()
    mlflow = sys.modules.get("mlflow")
    open_run = mlflow.active_run() if mlflow else None
    if not (mlflow and open_run):
        return link, environment_uri()

    uri = anchored(mlflow.get_tracking_uri())
    link = {
        "tracking_uri": without_password(uri),
        "experiment_id": open_run.info.experiment_id,
        "run_id": open_run.info.run_id,
        "joined_run_id": open_run.info.run_id,
    }
    return link, uri
