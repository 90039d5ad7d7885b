import recil


def test_a_task_that_logs_nothing_has_its_warning_once(logged):
    with recil.track("mine", out="run", meter="estimate") as run:
        for _ in range(2):
            with run.task(2):
                pass
    assert logged().count("the task is short") == 1
