"""Runs the chat example and llama.cpp's programs, for the scripts that compare them."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*command: str | Path, stdin: str = "") -> str:
    """What a program prints, on both streams. If it fails, so does the script."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return f"{done.stderr}\n{done.stdout}"


def last(pattern: str, text: str) -> str:
    """The last match of a pattern, or of its group."""
    matches = re.findall(pattern, text)
    if not matches:
        sys.exit(f"{pattern} is not in what a program printed:\n{text[-2000:]}")
    return str(matches[-1])


def llama_perplexity(*arguments: str | Path) -> str:
    """Its final estimate. On a busy machine, the program may exit before its logging thread has printed that."""
    for _ in range(5):
        printed = run("llama-perplexity", *arguments)
        if "PPL = " in printed:
            break
    return last(r"PPL = ([\d.]+)", printed)
