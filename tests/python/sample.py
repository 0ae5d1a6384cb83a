"""The seed that picks each op's dtype on the emulator. As a program, this prints it."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def commit():
    """Empty outside a repository, as in the bundle."""
    if not (ROOT / ".git").exists():
        return ""
    command = ["git", "-C", ROOT, "rev-parse", "HEAD"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout[:8]


SEED = os.environ.get("TENSORD_TEST_SEED") or commit() or "0"
NOTICE = f"To repeat the emulator's sample of dtypes, set TENSORD_TEST_SEED={SEED}"

if __name__ == "__main__":
    print(NOTICE)
