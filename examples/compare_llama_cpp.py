"""Compares the chat example with llama.cpp's Vulkan back end on SmolLM2, and prints the tables of the manual.

It needs llama.cpp's programs on the PATH. Making the models also takes huggingface_hub and what smollm_gguf.py does.
"""

import argparse
import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

from programs import ROOT, last, llama_perplexity, run

TYPES = ["BF16", "Q8_0", "Q4_K_M", "Q4_0"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Two chunks of 512 tokens, and a little more.
TEXT = (ROOT / "LICENSE-APACHE").read_text(encoding="utf-8")[:5500]


def model(folder: Path, ty: str) -> Path:
    """The file of one type, which is made if it is missing."""
    path = folder / f"smol-{ty.lower()}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if ty == "BF16":
            from huggingface_hub import snapshot_download
            from smollm_gguf import convert

            convert(Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])), partial)
        else:
            run("llama-quantize", model(folder, "BF16"), partial, ty)
        partial.rename(path)
    return path


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def their_rates(path: Path, options: argparse.Namespace) -> list[float]:
    """Tokens a second of the prompt and of generation."""
    sizes = ["-p", options.prompt, "-n", options.tokens, "-r", options.repetitions]
    printed = run("llama-bench", "-m", path, "-ngl", "99", "-o", "jsonl", *sizes)
    results = [json.loads(line) for line in re.findall(r"^\{.*\}$", printed, re.MULTILINE)]
    if not all("Vulkan" in result["backends"] and result["gpu_info"] for result in results):
        sys.exit("llama.cpp found no Vulkan device")
    return [(result["n_prompt"] + result["n_gen"]) * 1e9 / result["avg_ns"] for result in results]


def speed(chat: list[str], options: argparse.Namespace) -> None:
    heading("Tokens a second", "Prompt", "llama.cpp's", "Ratio", "Generation", "llama.cpp's", "Ratio")
    rates = {}
    for ty in options.types:
        path, sizes = model(options.models, ty), [options.prompt, options.tokens, "--repetitions", options.repetitions]
        printed = run(*chat, "--model", path, "--bench", *sizes, "--static")
        phases = ["Prompt", "Generation", "Static generation"]
        rates[ty] = [float(last(rf"{phase}: .*, ([\d.]+) a second", printed)) for phase in phases]
        pairs = zip(rates[ty][:2], their_rates(path, options), strict=True)
        row(ty, *(f"{figure:.2f}" for ours, theirs in pairs for figure in (ours, theirs, ours / theirs)))

    first = options.types[0]
    heading("Time", f"Prompt, over {first}'s", f"Generation, over {first}'s", "Generation, over a static executable's")
    for ty, (prompt, generation, static) in rates.items():
        row(ty, *(f"{it:.2f}" for it in (rates[first][0] / prompt, rates[first][1] / generation, static / generation)))


def memory(chat: list[str], options: argparse.Namespace) -> None:
    heading("Megabytes", "File", "Cache", "Peak on the device", "Peak less the cache, over the file")
    for ty in options.types:
        path = model(options.models, ty)
        printed = run(*chat, "--model", path, "--bench", options.prompt, "1", "--repetitions", "1")
        size, cache, peak = (
            path.stat().st_size,
            int(last(r"cache of (\d+)", printed)),
            int(last(r"Memory: (\d+)", printed)),
        )
        row(ty, *(f"{it / 1e6:.1f}" for it in (size, cache, peak)), f"{(peak - cache) / size:.2f}")


def perplexity(chat: list[str], options: argparse.Namespace) -> None:
    heading("Perplexity", "Ours", "llama.cpp's on a CPU", "Difference")
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text")
        text.write_bytes(TEXT.encode())
        for ty in [ty for ty in options.types if ty in ("Q8_0", "Q4_K_M")]:
            path = model(options.models, ty)
            ours = last(r"Perplexity: ([\d.]+)", run(*chat, "--model", path, "--perplexity", text))
            theirs = llama_perplexity("-m", path, "-f", text, "-b", "512", "-dev", "none")
            row(ty, ours, theirs, f"{float(ours) / float(theirs) - 1:+.2%}")


def main() -> None:
    tables = {table.__name__: table for table in (speed, memory, perplexity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default="cargo xtask chat", help="how to run the example")
    parser.add_argument("--models", type=Path, default=ROOT / "target/models", help="the folder of the GGUF files")
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--prompt", default="64", help="the tokens of the prompt")
    parser.add_argument("--tokens", default="16", help="the tokens to generate")
    parser.add_argument("--repetitions", default="2")
    options = parser.parse_args()
    options.models = options.models.resolve()

    # Without this, llama.cpp passes over lavapipe. With several devices, set both projects' variables to one.
    os.environ.setdefault("GGML_VK_VISIBLE_DEVICES", "0")
    if "llvmpipe" in run("llama-bench", "--list-devices"):
        # Lavapipe emulates cooperative matrices, and llama.cpp reads a prompt several times faster without them.
        os.environ.update(GGML_VK_DISABLE_COOPMAT="1", GGML_VK_DISABLE_COOPMAT2="1")
    for table in options.tables:
        tables[table](shlex.split(options.command), options)


if __name__ == "__main__":
    main()
