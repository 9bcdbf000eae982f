"""The rules in docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

from tsr_jax.hosts import gather, on_leader
from tsr_jax.methods import METHODS

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()
SOURCES = {file.relative_to(ROOT / "tsr_jax"): ast.parse(file.read_text()) for file in ROOT.glob("tsr_jax/**/*.py")}
# From the top down. Files that the table does not list are the plumbing under it.
LAYERS = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", PAGE, re.M)


def depth(name):
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_imports_point_down():
    assert {path.parts[0] for path in SOURCES if len(path.parts) > 1} < set(LAYERS)
    for path, tree in SOURCES.items():
        room = path.parts[0].removesuffix(".py")
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tsr_jax.") and room != "__init__":
                assert depth(node.module.split(".")[1]) >= depth(room), f"{path} imports {node.module}"


def test_only_the_table_names_a_method():
    # `dense` is also a layer's name.
    names = set(METHODS) - {"dense"}
    for path, tree in SOURCES.items():
        strings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        assert path.name in ("methods.py", "defaults.py") or not names & strings, path


def test_every_file_that_the_page_names_exists():
    names = re.findall(r"(?<![\w/])(\w+/[\w/]+\.py)", PAGE)
    assert names and all(Path(name) in SOURCES or (ROOT / name).exists() for name in names)


def test_the_leader_may_not_wait_for_the_hosts_that_wait_for_it():
    with pytest.raises(RuntimeError, match="would wait"):
        on_leader(gather, 1)
    assert on_leader(max, 1, 2) == 2
