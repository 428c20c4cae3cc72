import ast
import os
import subprocess
import sys
from pathlib import Path

import lotnext_pyg

# A module imports only its own package, and those after it.
ORDER = ["cli", "report", "study", "predictor", "training", "evaluation", "models", "datasets", "io", "data"]
ORDER += ["nn", "ops", "jit", "geo", "files", "errors"]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_import_order():
    root = Path(lotnext_pyg.__file__).parent
    modules = [path for path in root.rglob("*.py") if path.parent != root or not path.name.startswith("__")]
    assert {path.relative_to(root).parts[0].removesuffix(".py") for path in modules} == set(ORDER)
    for path in modules:
        allowed = ORDER[ORDER.index(path.relative_to(root).parts[0].removesuffix(".py")) :]
        for name in imported(path):
            assert not name.startswith("lotnext_pyg.") or name.split(".")[1] in allowed, (
                f"{path} imports {name}"
            )


def test_kernels_run_where_nothing_can_be_cached():
    """Numba is left only a locator that never applies, as when every folder is read-only."""
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    script = "from lotnext_pyg import jit; from lotnext_pyg.io.simulator import simulate\n"
    script += "print(jit.CACHE, len(simulate()))"
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [
        b"False",
        b"30000",
    ]
    sources = Path(lotnext_pyg.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "cache=True" in path.read_text()] == ["jit.py"]
