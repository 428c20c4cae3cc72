"""Eight forked processes change one run at once, while a ninth reads it. The parent only imports."""

import multiprocessing
import sys
from datetime import UTC, datetime

import polars as pl

from lotnext_pyg import NextPOI


def change(number):
    with NextPOI.editing(sys.argv[1]) as run:
        if number % 2:
            run.forget([str(number)])
        else:
            run.update(
                pl.DataFrame(
                    {"user": f"new {number}", "poi": "1", "time": [datetime(2010, 3, 9, tzinfo=UTC)]}
                )
            )


def read(done):
    while not done.is_set():
        run = NextPOI.load(sys.argv[1], device="cpu").run
        assert run.visits.sum() == len(run.history)
        assert run.ids.users.count() == len(run.history.user.unique())


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    done = fork.Event()
    processes = [fork.Process(target=read, args=(done,))] + [
        fork.Process(target=change, args=(n,)) for n in range(8)
    ]
    for process in processes:
        process.start()
    for process in processes[1:]:
        process.join()
    done.set()
    processes[0].join()
    sys.exit(any(process.exitcode for process in processes))
