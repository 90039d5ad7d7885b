import threading

from recil.host import in_parallel


def test_results_keep_their_order_and_few_items_are_taken_ahead():
    items = iter(range(10_000))
    results = in_parallel(lambda item: -item, items, workers=2)
    assert [next(results) for _ in range(100)] == [-item for item in range(100)]
    assert next(items) < 200


def test_the_workers_run_at_once():
    meeting = threading.Barrier(3, timeout=10)
    assert sorted(in_parallel(lambda _: meeting.wait(), range(3), workers=3)) == [0, 1, 2]
