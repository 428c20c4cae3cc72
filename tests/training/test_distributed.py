import json
import os
import subprocess
import sys

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

NO_DROPOUT = [
    "--model",
    "lotnext",
    "--set",
    "dropout=0.0",
    "--set",
    "poi_dropout=0.0",
    "--set",
    "output_dropout=0.0",
]


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
@pytest.mark.parametrize(
    "options", [NO_DROPOUT, ["--model", "tailrank", "--set", "batch_size=359", "--epochs", "2"]]
)
def test_two_processes_match_one(lotnext, village_file, tmp_path, options):
    train = ["train", village_file, "--device", "cpu", "--set", "max_epochs=2", *options, "--out"]
    alone = lotnext(*train, "one")
    launch = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    together = subprocess.check_output(
        [sys.executable, "-m", *launch, "-m", "lotnext_pyg", *train, "two"],
        text=True,
        env=os.environ
        | {
            "GLOO_SOCKET_IFNAME": "lo",
            "PYTHONWARNINGS": "error::FutureWarning:lotnext_pyg.training.distributed",
        },
    )
    assert together.count("Protocol") == alone.count("Protocol") == 1
    one, two = (json.loads((tmp_path / run / "metrics.json").read_text()) for run in ("one", "two"))
    assert [entry["loss"] for entry in two["curve"]] == pytest.approx(
        [entry["loss"] for entry in one["curve"]], rel=1e-5
    )
    assert two["test"]["n"] == one["test"]["n"]
    assert two["test"]["mrr"] == pytest.approx(one["test"]["mrr"], rel=1e-3)
    one, two = (load_file(tmp_path / run / "model/weights.safetensors") for run in ("one", "two"))
    # Adam turns rounding noise into steps for a weight that has no true gradient, as a key's bias has none.
    stable = [name for name in one if "in_proj_bias" not in name]
    assert_close(
        [two[name] for name in stable], [one[name] for name in stable], rtol=0, atol=1e-3, equal_nan=True
    )
