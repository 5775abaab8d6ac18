"""How the processes that are timed are started."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent

# The first two pin OpenBLAS to older kernels, which would slow the peers. The third would slow imports.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


def environment() -> dict[str, str]:
    """Return an environment in which `jlr` and `bench` are those of this checkout."""
    kept = {name: value for name, value in os.environ.items() if name not in _UNSET}
    path = os.pathsep.join(filter(None, [str(ROOT), kept.get("PYTHONPATH")]))
    return {**kept, "PYTHONPATH": path, "PYTHONWARNINGS": "ignore"}


def cache_bytecode() -> None:
    """Do for the checkout what pip has done for the peers."""
    compileall.compile_dir(ROOT / "jlr", quiet=1)


def python(arguments: list, folder: Path = ROOT) -> str:
    """Run Python in a new process, and return what it prints."""
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{finished.stderr}")
    return finished.stdout
