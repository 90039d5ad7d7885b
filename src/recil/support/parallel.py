"""Spreads work over threads, which suits decoders and runtimes that release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
# Enough that one slow item seldom leaves the other workers idle.
_ITEMS_AHEAD_PER_WORKER = 16


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Yield the results in the order of `items`. Memory stays flat, unlike with `Executor.map`."""
    if workers == 1:
        yield from map(work, items)
        return
    pool, started = ThreadPoolExecutor(workers), deque[Future[Result]]()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) >= _ITEMS_AHEAD_PER_WORKER * workers:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
