import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
def test_a_forked_child_answers_or_is_refused(village_file, tmp_path):
    command = [sys.executable, Path(__file__).with_name("forked_verbs.py"), village_file, tmp_path]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=240).stdout
    outcomes = json.loads(printed)
    assert outcomes.pop("after torch") == "answered"
    assert set(outcomes.values()) == {"refused"}, outcomes
