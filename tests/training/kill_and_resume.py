"""Trains 20 runs in forked processes, sends each SIGKILL at a random moment, and resumes it."""

import multiprocessing
import random
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    import torch._dynamo  # noqa: F401 - the optimizer would import it in every child

    from lotnext_pyg import NextPOI
    from lotnext_pyg.models import LoTNext

    def train(name, started=None):
        if started is not None:
            observe = LoTNext.observe
            LoTNext.observe = lambda *given: (started.set(), observe(*given))
        NextPOI("lotnext", device="cpu", max_epochs=3).fit(
            sys.argv[1], out=Path(sys.argv[2], name), resume=True
        )

    fork = multiprocessing.get_context("fork")

    def run(name, seconds=None):
        started = fork.Event()
        child = fork.Process(target=train, args=(name, started))
        child.start()
        started.wait(60)
        began = time.perf_counter()
        child.join(seconds)
        child.kill()
        child.join()
        return time.perf_counter() - began

    run("warm")
    whole = run("whole")
    random.seed(0)
    for number in range(20):
        run(f"killed-{number}", whole * random.uniform(0.02, 0.98))
    for number in range(20):
        train(f"killed-{number}")
