"""Runs cells on a Ray cluster, with at most one cell at a time on each node and each meter."""

import hashlib
import os
import shutil
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from recil.errors import InputError, RecilError, reason_for, writing_to
from recil.host import host_name, source_digest
from recil.logs import log
from recil.runs.folder import RESULTS
from recil.studies.cells import Cell, CellOutcome
from recil.studies.node import Files, inspect_node, read_files, run_on_node, write_files

_NEW_NODES_POLL_S = 5
# Give up on a cell that loses its node this often: it may be the cause, and crash the others too.
_MOST_LOST_NODES = 3

ObjectRef = Any  # Ray's handle on the result of a remote call


def run_on_cluster(cells: Sequence[Cell], folder: Path, address: str) -> Iterator[CellOutcome]:
    """Run the cells on the cluster at `address`, store them in `folder`, and yield each outcome."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, logging_level="error")
    except Exception as error:  # each version of Ray raises another type for a missing token
        raise InputError(
            f"Cannot reach a Ray cluster at {address}: {reason_for(error)}",
            "Start the sweep on a node of the cluster: `ray start --head` makes this machine the "
            "first, and `ray start --address ADDRESS:PORT --num-cpus 0` one that trains nothing. "
            "Set RAY_AUTH_TOKEN to the cluster's token.",
        ) from None
    try:
        yield from _Dispatcher(cells, folder).run()
    finally:
        ray.shutdown()


@dataclass(eq=False)
class _Node:
    id: str
    name: str
    resources: dict[str, float]
    cell: Cell | None = None  # the one that it is running
    # Known once it has been inspected:
    sensors: frozenset[str] = frozenset()
    begun_keys: frozenset[str] = frozenset()

    def start(self, function: Callable[..., object], **arguments: object) -> ObjectRef:
        """Call `function` on this node, without waiting for it.

        It reserves all CPUs and GPUs, since other work on the node would count as the run's energy.
        """
        make_remote = ray.remote(
            num_cpus=self.resources["CPU"],
            num_gpus=self.resources.get("GPU", 0),
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.id, soft=False),
            max_retries=0,
            max_calls=1,
        )
        return make_remote(function).remote(**arguments)


class _Dispatcher:
    """Inspects each node that joins the cluster, and hands the cells out to those that pass."""

    def __init__(self, cells: Sequence[Cell], folder: Path) -> None:
        self._folder = folder
        self._all_settings = [cell.settings for cell in cells]
        self._source_digest = source_digest()
        self._keys = {cell.name: _cell_key(cell, folder, self._source_digest) for cell in cells}

        self._waiting = deque(cells)
        self._lost_nodes: Counter[str] = Counter()  # by the cell's name
        self._known_node_ids: set[str] = set()
        self._idle: list[_Node] = []
        self._busy: dict[ObjectRef, _Node] = {}  # running a cell, or being inspected

    def run(self) -> Iterator[CellOutcome]:
        while self._waiting or any(node.cell for node in self._busy.values()):
            self._inspect_new_nodes()
            self._hand_out_cells()
            if not self._busy:
                break
            finished_calls, _ = ray.wait(list(self._busy), timeout=_NEW_NODES_POLL_S)
            for call in finished_calls:
                node = self._busy.pop(call)
                if node.cell is None:
                    self._finish_inspection(node, call)
                elif outcome := self._finish_cell(node, node.cell, call):
                    yield outcome

        for cell in self._waiting:
            yield CellOutcome(cell, "No node was left that could run it.")

    def _inspect_new_nodes(self) -> None:
        for entry in ray.nodes():
            node_id = entry["NodeID"]
            can_train = entry["Alive"] and entry["Resources"].get("CPU")
            if node_id in self._known_node_ids or not can_train:
                continue
            self._known_node_ids.add(node_id)
            name = f"{entry['NodeManagerHostname']} ({node_id[:8]})"
            node = _Node(node_id, name, entry["Resources"])
            call = node.start(
                inspect_node,
                all_settings=self._all_settings,
                sweep_source_digest=self._source_digest,
                keys=list(self._keys.values()),
            )
            self._busy[call] = node

    def _finish_inspection(self, node: _Node, call: ObjectRef) -> None:
        try:
            state = ray.get(call)
        except RayError as error:
            log.warning(f"node {node.name} is left out: {_reason(error)}")
            return
        node.sensors = state.sensors
        node.begun_keys = state.begun_keys
        self._idle.append(node)

    def _hand_out_cells(self) -> None:
        if any(node.cell is None for node in self._busy.values()):
            return  # a node that is still being inspected may have begun a cell
        for node in list(self._idle):
            is_meter_taken = any(node.sensors & other.sensors for other in self._busy.values())
            if not is_meter_taken and (cell := self._next_cell_for(node)):
                self._start_cell(node, cell)

    def _next_cell_for(self, node: _Node) -> Cell | None:
        """Return a cell that the node has begun, or else one that no other node has."""
        for cell in self._waiting:
            if self._keys[cell.name] in node.begun_keys:
                return cell
        all_nodes = [*self._idle, *self._busy.values()]
        for cell in self._waiting:
            if not any(self._keys[cell.name] in other.begun_keys for other in all_nodes):
                return cell
        return None

    def _start_cell(self, node: _Node, cell: Cell) -> None:
        self._idle.remove(node)
        self._waiting.remove(cell)
        node.cell = cell
        is_begun_here = cell.stored_in(self._folder) is not None
        call = node.start(
            run_on_node,
            settings=cell.settings,
            key=self._keys[cell.name],
            begun_files=read_files(self._folder / cell.name) if is_begun_here else {},
            sweep_source_digest=self._source_digest,
            log_level=log.getEffectiveLevel(),
        )
        self._busy[call] = node
        log.info(f"Node {node.name} starts {cell.title}")

    def _finish_cell(self, node: _Node, cell: Cell, call: ObjectRef) -> CellOutcome | None:
        """Store the cell's files and return its outcome, or None if it waits for another node."""
        node.cell = None
        try:
            result = ray.get(call)
        except RayError as error:
            return self._retry_or_give_up(node, cell, _reason(error))
        self._idle.append(node)
        if RESULTS in result.files:
            _replace_folder(self._folder / cell.name, result.files)
        return CellOutcome(cell, result.fault)

    def _retry_or_give_up(self, node: _Node, cell: Cell, reason: str) -> CellOutcome | None:
        self._known_node_ids.remove(node.id)  # if it still lives, it is inspected again
        self._lost_nodes[cell.name] += 1
        if self._lost_nodes[cell.name] == _MOST_LOST_NODES:
            fault = f"It lost its node {_MOST_LOST_NODES} times. Last error: {reason}"
            return CellOutcome(cell, fault)
        log.warning(f"{cell.title} lost node {node.name}, and waits for another: {reason}")
        self._waiting.appendleft(cell)
        return None


def _cell_key(cell: Cell, folder: Path, digest: str) -> str:
    """Return the name of a cell's folder on a node, which is the same when the sweep restarts."""
    identity = f"{host_name()} {folder} {digest} {cell.settings.model_dump_json()}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _replace_folder(folder: Path, files: Files) -> None:
    """Write a run's files to `folder`, which appears either complete or not at all."""
    draft = folder.with_name(f".{folder.name}")
    with writing_to(folder.parent):
        shutil.rmtree(draft, ignore_errors=True)
        write_files(draft, files)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)


def _reason(error: RayError) -> str:
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, RecilError):
        return f"{cause.cause} {cause.remedy}"
    return f"{type(cause).__name__}: {reason_for(cause)}"
