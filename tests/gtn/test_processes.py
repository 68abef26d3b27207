"""What only a new process can show."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from grcnn import gtn

COUNT_COMPILED = """
import io, sys
from numba.core import event
from grcnn import gtn
class Terminal(io.StringIO):
    isatty = lambda self: True
sys.stderr = terminal = Terminal()
with event.install_recorder("numba:compile") as compiled:
    assert gtn.trim(gtn.string([1, 2])).num_arcs == 2
sys.stderr = sys.__stderr__
assert terminal.getvalue().count("Compiling kernels") == bool(compiled.buffer)
print(len(compiled.buffer))
"""


def run(code, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR" or not variables}
    done = subprocess.run([sys.executable, "-c", code], env=environment | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_numpy_use_never_imports_torch():
    code = """
import sys
from grcnn import gtn
symbols = gtn.Symbols("ab", first=1)
lattice = gtn.compose(gtn.chain([[5, 0, 5], [5, 5, 0]]), gtn.ctc(gtn.pattern("[ab]+", symbols)))
print(gtn.decode(lattice)[0].text, gtn.viterbi(lattice).text, "torch" in sys.modules)
"""
    assert run(code) == "ab ab False"


def test_second_process_compiles_nothing_even_if_the_install_cannot_be_written(tmp_path):
    package = tmp_path / "site" / "grcnn"
    shutil.copytree(Path(gtn.__file__).parent, package / "gtn", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(
        Path(gtn.__file__).parents[1] / "utils", package / "utils", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "__init__.py").touch()
    # A file in the cache folder's place stops even root from writing there.
    blocker = package / "gtn" / "kernels" / "__pycache__"
    blocker.touch()

    def compilations(home):
        return int(run(COUNT_COMPILED, PYTHONPATH=str(package.parent), HOME=str(home), XDG_CACHE_HOME=str(home)))

    assert compilations(tmp_path / "home") > 0
    assert compilations(tmp_path / "home") == 0
    assert compilations(blocker / "nowhere") > 0
