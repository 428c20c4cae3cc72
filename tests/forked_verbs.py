"""Forks after more and more use of the package, and prints what each verb does in the child."""

import json
import os
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    import polars as pl
    import torch

    from lotnext_pyg import InputError, NextPOI, read_checkins

    source, folder = sys.argv[1], Path(sys.argv[2])

    def forked(work):
        if child := os.fork():
            return {0: "answered", 3: "refused"}.get(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        signal.alarm(20)
        status = 1
        try:
            work()
            status = 0
        except InputError as error:
            status = 3 if "spawn" in str(error) else 1
        finally:
            os._exit(status)

    def use_openmp():
        torch.ones(1_000_000).exp().sum()

    def train():
        use_openmp()
        NextPOI("markov", device="cpu").fit(source, out=folder / "run").predict()

    torch.set_num_threads(2)
    use_openmp()
    outcomes = {"after torch": forked(train)}
    pl.DataFrame({"a": [1, 2, 1]}).group_by("a").len()
    outcomes["after polars"] = forked(lambda: read_checkins(source))
    loaded = NextPOI.load(folder / "run", device="cpu")
    user = loaded.predict()["user"][0]
    verbs = {
        "read_checkins": lambda: read_checkins(source),
        "load": lambda: NextPOI.load(folder / "run"),
        "fit": lambda: NextPOI("markov").fit(source),
        "predict": loaded.predict,
        "evaluate": lambda: loaded.evaluate(source),
        "score": loaded.score,
        "embeddings": lambda: loaded.embeddings("poi"),
        "update": lambda: loaded.update(source),
        "forget": lambda: loaded.forget(users=[user]),
        "save": lambda: loaded.save(folder / "copy"),
    }
    print(json.dumps(outcomes | {name: forked(verb) for name, verb in verbs.items()}))
