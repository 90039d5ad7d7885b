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
from recil.studies.node import Files, admit_node, read_files, run_on_node, write_files

_LOOK_FOR_NODES_S = 5
# Give up on a cell that loses its node this often: it may be the cause, and crash the others too.
_MOST_LOSSES = 3


@dataclass(eq=False)
class _Node:
    id: str
    name: str
    resources: dict[str, float]
    sensors: frozenset[str] = frozenset()  # known once it has passed its check
    begun: frozenset[str] = frozenset()  # the keys of the cells that it has begun before
    cell: Cell | None = None

    def start(self, work: Callable[..., object], *arguments: object) -> Any:
        """Start `work` on this node, and return Ray's reference to its result.

        It reserves all CPUs and GPUs, since other work on the node would count as the run's energy.
        """
        remote = ray.remote(
            num_cpus=self.resources["CPU"],
            num_gpus=self.resources.get("GPU", 0),
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.id, soft=False),
            max_retries=0,
            max_calls=1,
        )
        return remote(work).remote(*arguments)


def run_on_cluster(cells: Sequence[Cell], folder: Path, address: str) -> Iterator[CellOutcome]:
    """Run the cells on the cluster. Yield each as it ends, with the cause if it failed."""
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


class _Dispatcher:
    def __init__(self, cells: Sequence[Cell], folder: Path) -> None:
        self._waiting = deque(cells)
        self._all_settings = [cell.settings for cell in cells]
        self._folder = folder
        self._digest = source_digest()
        self._keys = {cell.name: _key(cell, folder, self._digest) for cell in cells}
        self._seen: set[str] = set()
        self._idle: list[_Node] = []
        self._busy: dict[Any, _Node] = {}  # by Ray's reference to the node's current job
        self._losses: Counter[str] = Counter()

    def run(self) -> Iterator[CellOutcome]:
        while self._waiting or any(node.cell for node in self._busy.values()):
            self._check_new_nodes()
            self._hand_out_cells()
            if not self._busy:
                break
            for reference in ray.wait(list(self._busy), timeout=_LOOK_FOR_NODES_S)[0]:
                node = self._busy.pop(reference)
                if node.cell:
                    yield from self._collect(node, node.cell, reference)
                else:
                    self._admit(node, reference)
        for cell in self._waiting:
            yield CellOutcome(cell, "No node was left that could run it.")

    def _check_new_nodes(self) -> None:
        for entry in ray.nodes():
            node_id = entry["NodeID"]
            if entry["Alive"] and entry["Resources"].get("CPU") and node_id not in self._seen:
                self._seen.add(node_id)
                name = f"{entry['NodeManagerHostname']} ({node_id[:8]})"
                node = _Node(node_id, name, entry["Resources"])
                check = self._all_settings, self._digest, list(self._keys.values())
                self._busy[node.start(admit_node, *check)] = node

    def _admit(self, node: _Node, reference: Any) -> None:
        try:
            node.sensors, node.begun = ray.get(reference)
        except RayError as error:
            log.warning(f"node {node.name} is left out: {_reason(error)}")
        else:
            self._idle.append(node)

    def _hand_out_cells(self) -> None:
        if not all(node.cell for node in self._busy.values()):
            return  # a node that is being checked may have begun a cell
        for node in list(self._idle):
            is_meter_taken = any(node.sensors & other.sensors for other in self._busy.values())
            if not is_meter_taken and (cell := self._next_cell_for(node)):
                self._idle.remove(node)
                self._waiting.remove(cell)
                node.cell, key = cell, self._keys[cell.name]
                begun = read_files(self._folder / cell.name) if cell.stored_in(self._folder) else {}
                job = cell.settings, key, begun, self._digest, log.getEffectiveLevel()
                self._busy[node.start(run_on_node, *job)] = node
                log.info(f"Node {node.name} starts {cell.title}")

    def _next_cell_for(self, node: _Node) -> Cell | None:
        """Return a cell that the node has begun, or else one that no other node has."""
        nodes = [*self._idle, *self._busy.values()]
        own = [cell for cell in self._waiting if self._keys[cell.name] in node.begun]
        new = [
            cell
            for cell in self._waiting
            if not any(self._keys[cell.name] in other.begun for other in nodes)
        ]
        return next(iter(own + new), None)

    def _collect(self, node: _Node, cell: Cell, reference: Any) -> Iterator[CellOutcome]:
        node.cell = None
        try:
            outcome = ray.get(reference)
        except RayError as error:
            self._seen.remove(node.id)  # if it still lives, it is checked again
            self._losses[cell.name] += 1
            if self._losses[cell.name] == _MOST_LOSSES:
                yield CellOutcome(
                    cell, f"It lost its node {_MOST_LOSSES} times. Last error: {_reason(error)}"
                )
            else:
                log.warning(
                    f"{cell.title} lost node {node.name}, and waits for another: {_reason(error)}"
                )
                self._waiting.appendleft(cell)
            return
        self._idle.append(node)
        if RESULTS in outcome.files:
            _store(outcome.files, self._folder / cell.name)
        yield CellOutcome(cell, outcome.fault)


def _key(cell: Cell, folder: Path, digest: str) -> str:
    """Return the name of a cell's folder on a node, which is the same when the sweep restarts."""
    identity = f"{host_name()} {folder} {digest} {cell.settings.model_dump_json()}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _store(files: Files, folder: Path) -> None:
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
