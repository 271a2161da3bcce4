"""Runs the chat example and llama.cpp's programs, for the scripts that compare them."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*command: str | Path) -> str:
    """What a program prints, on both streams. If it fails, so does the script."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return f"{done.stderr}\n{done.stdout}"


def last(pattern: str, text: str) -> str:
    """The last match of a pattern, or of its group."""
    return str(re.findall(pattern, text)[-1])
