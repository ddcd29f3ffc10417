"""What the tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd=None, check=True, **environment):
    """Run a command with extra environment variables, and return it with its output as text."""
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


def run_python(source, **options):
    """Run a script, with ferrule as fr and numpy as np, in a process of its own."""
    script = "import ferrule as fr\nimport numpy as np\n" + textwrap.dedent(source)
    return run(sys.executable, "-c", script, **options)


def run_ferrule(*arguments, **options):
    return run(sys.executable, "-m", "ferrule", *arguments, check=False, **options)
