import ast
from pathlib import Path

import lotnext_pyg

# A module imports only its own package, and those after it.
ORDER = ["cli", "study", "report", "predictor", "training", "evaluation", "models", "datasets", "io", "data"]
ORDER += ["nn", "ops", "jit", "geo", "ragged", "files", "forking", "errors"]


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
