import os
from pathlib import Path

import jax
import pytest

from tsr_jax.main import main
from tsr_jax.runtime import enable_compilation_cache

# The tests' programs are tiny and run briefly, so most of their time would go into optimising machine code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1")
enable_compilation_cache()


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the reference data in ../shared, which may not be redistributed")
    return folder


@pytest.fixture
def tsr(capsys):
    """Runs the command line, checks its exit code, and gives its stdout and stderr."""

    def run(*arguments, status=0):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run


@pytest.fixture
def exact():
    """Accelerators round float32 products by default, which tight comparisons cannot allow."""
    with jax.default_matmul_precision("highest"):
        yield
