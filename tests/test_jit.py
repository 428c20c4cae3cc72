import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np

import lotnext_pyg
from lotnext_pyg.jit import inner

SOURCES = {
    "__init__": "",
    "constants": "FACTOR = 2\n",
    "helper": "from lotnext_pyg.jit import inner\nfrom kernels.constants import (\n    FACTOR,\n)\n"
    "@inner\ndef scaled(x):\n    return FACTOR * x\n",
    "caller": "from lotnext_pyg.jit import kernel\nfrom kernels import helper\n"
    "@kernel()\ndef run(x):\n    return helper.scaled(x)\n",
    "unrelated": "A = 1\n",
}


def test_a_change_to_any_source_of_a_kernel_renews_its_cache(tmp_path, monkeypatch):
    def run(**changed):
        """As a new process would: the result, and whether it came from the cache."""
        sources.update(changed)
        for name, source in sources.items():
            (tmp_path / f"kernels/{name}.py").write_text(source)
            monkeypatch.delitem(sys.modules, f"kernels.{name}", raising=False)
        monkeypatch.delitem(sys.modules, "kernels", raising=False)
        lotnext_pyg.jit._source_digest.cache_clear()
        importlib.invalidate_caches()
        kernel = importlib.import_module("kernels.caller").run
        return kernel(10), bool(kernel.stats.cache_hits)

    sources = dict(SOURCES)
    (tmp_path / "kernels").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert run() == (20, False)
    assert run(unrelated="A = 2\n") == (20, True)
    assert run(helper=SOURCES["helper"].replace("* x", "+ x")) == (12, False)
    assert run(constants="FACTOR = 3\n") == (13, False)


def test_every_kernel_is_cached_by_its_sources():
    for path in Path(lotnext_pyg.__file__).parent.rglob("*.py"):
        assert not re.search(r"jit\(.*cache=|^import lotnext_pyg\.", path.read_text(), re.MULTILINE), path


def test_kernels_run_where_nothing_can_be_cached():
    """Numba is left only a locator that never applies, as when every folder is read-only."""
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    script = (
        "from lotnext_pyg.io.simulator import _walk, simulate; print(_walk.stats.cache_path, len(simulate()))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert output.split() == [b"None", b"30000"]


def test_inner_functions_nest_and_take_any_types():
    @inner
    def part(values, at, divisor):
        return values[at] / divisor

    @inner
    def parts(values, divisor):
        return part(values, 0, 2) + part(values, 1, divisor)

    run = numba.njit(lambda values, divisor: parts(values, divisor))
    assert run(np.array([1, 6]), 4) == run(np.float32([1, 6]), 4.0) == parts([1, 6], 4) == 2
    assert run(np.array([1, 6]), 0) == np.inf
