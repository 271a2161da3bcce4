"""Checks the chat example's tokens, logits and perplexity against llama.cpp's, on tiny models with random weights.

There is one model for each architecture, scaling of the rotary embedding and kind of tokenizer. It needs llama.cpp's
programs on the PATH, and the packages gguf and tokenizers. The case "templates" checks their limits, without llama.cpp.
"""

import argparse
import json
import random
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np
from programs import ROOT, last, llama_perplexity, run
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

LAYERS, WIDTH, HEADS, HIDDEN = 2, 64, 4, 96
PROMPT = (ROOT / "README.md").read_text(encoding="utf-8")[:200]
SPECIAL = ["<unk>", "<s>", "</s>"]
TRICKY = [
    "  ",
    "\n\n",
    "\r\n",
    "\t",
    " ",
    "1234567",
    "'S",
    "'ll",
    "é",
    "e\u0301",
    "日本語",
    "🙂",
    "٣",
    "</s>",
    "<think>",
    "?!",
]
# It drops the answers, as Qwen3's drops their thoughts, so a later turn must rewind the cache.
TEMPLATE = "{% for message in messages if message.role == 'user' %}{{ message.content.strip() }}</s>{% endfor %}"
# Templates that must be refused, with words of the message.
REFUSED = {
    "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}": "runs for more than 5s",
    "{{ 'word ' * 300000 }}": "writes more than",
    "{% set n = namespace(s='a') %}{% for i in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}": "1024 MiB",
    "{% set n = namespace() %}{% set n.own = n %}{{ n }}": "nests too deeply",
    "{{ raise_exception('Roles must alternate') }}": "Roles must alternate",
}
# llama.cpp on a CPU, in f32 throughout.
EXACT = ["--device", "none", "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", "1"]


@dataclass
class Case:
    name: str
    architecture: str
    tokenizer: str
    blocks: str
    features: int = WIDTH // HEADS
    biases: tuple[str, ...] = ()
    experts: int = 0
    is_tied: bool = False
    has_divisors: bool = False
    scaling: dict[str, str | float | int] = field(default_factory=dict)
    template: str = TEMPLATE


CASES = [
    Case("Llama 2", "llama", "sentencepiece", "F32", scaling={"type": "linear", "factor": 4.0}),
    Case("Llama 3", "llama", "llama-bpe", "Q4_0", is_tied=True, has_divisors=True, biases=("attn_output", "ffn_up")),
    Case("Mixtral", "llama", "smollm", "Q5_1", experts=4),
    Case("Qwen2", "qwen2", "qwen2", "Q8_0", biases=("attn_q", "attn_k", "attn_v")),
    Case(
        "Qwen3", "qwen3", "gpt-2", "Q5_0", 32, scaling={"type": "yarn", "factor": 4.0, "original_context_length": 256}
    ),
    Case("Qwen3 MoE", "qwen3moe", "qwen2", "MXFP4", 32, experts=8),
]


def corpus(seed: int, words: int) -> str:
    """Words of the manual, between strings that tokenizers treat differently."""
    choices, known = random.Random(seed), (ROOT / "ARCHITECTURE.md").read_text(encoding="utf-8").split()
    return "".join(
        choices.choice(known) + "".join(choices.choices(TRICKY, k=index % 4) or " ") for index in range(words)
    )


def add_tokenizer(writer: gguf.GGUFWriter, kind: str) -> int:
    """Trains a vocabulary whose merges cross words, so that a wrong pre-tokenizer shows. Gives its size."""
    is_spm, tokenizer = kind == "sentencepiece", Tokenizer(models.BPE())
    text = re.sub("</s>|<think>" + "|[日本🙂\n]" * is_spm, "", corpus(0, 4000))
    if not is_spm:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = [] if is_spm else pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text.replace(" ", "▁") if is_spm else text], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    tokens = dict.fromkeys(SPECIAL, gguf.TokenType.CONTROL) | {"<think>": gguf.TokenType.USER_DEFINED}
    tokens |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256 * is_spm)}
    tokens |= dict.fromkeys(model["vocab"], gguf.TokenType.NORMAL)
    writer.add_tokenizer_model("llama" if is_spm else "gpt2")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    if is_spm:
        # Many scores tie, as those of runs of spaces do in Llama 2.
        writer.add_token_scores([float(-(token // 50)) for token in range(len(tokens))])
    else:
        writer.add_tokenizer_pre(kind)
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    return len(tokens)


def write_model(case: Case, path: Path, *, decoded: bool) -> None:
    """With `decoded`, the blocks' values are written as f32, since llama.cpp would quantize what multiplies blocks."""
    writer, normal = gguf.GGUFWriter(path, case.architecture), np.random.default_rng(0).standard_normal
    writer.add_block_count(LAYERS)
    writer.add_context_length(1024)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS // 2)
    writer.add_key_length(case.features)
    writer.add_value_length(case.features)
    writer.add_rope_freq_base(5000.0)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_chat_template(case.template)
    for key, value in case.scaling.items():
        kind = {str: "STRING", float: "FLOAT32", int: "UINT32"}[type(value)]
        writer.add_key_value(f"{case.architecture}.rope.scaling.{key}", value, gguf.GGUFValueType[kind])

    vocabulary, inner = add_tokenizer(writer, case.tokenizer), HEADS * case.features
    layer: dict[str, tuple[int, ...]] = {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "attn_output": (WIDTH, inner)}
    layer |= {"attn_q": (inner, WIDTH), "attn_k": (inner // 2, WIDTH), "attn_v": (inner // 2, WIDTH)}
    if case.architecture.startswith("qwen3"):
        layer |= {"attn_q_norm": (case.features,), "attn_k_norm": (case.features,)}
    gated = {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    if case.experts:
        writer.add_expert_count(case.experts)
        writer.add_expert_used_count(2)
        writer.add_expert_feed_forward_length(HIDDEN)
        layer |= {f"{name}_exps": (case.experts, *shape) for name, shape in gated.items()}
        layer["ffn_gate_inp"] = (case.experts, WIDTH)
    else:
        layer |= gated
    shapes = {f"blk.{index}.{name}": shape for index in range(LAYERS) for name, shape in layer.items()}
    shapes |= {"token_embd": (vocabulary, WIDTH), "output_norm": (WIDTH,)}
    shapes |= {} if case.is_tied else {"output": (vocabulary, WIDTH)}
    shapes |= {"rope_freqs": (case.features // 2,)} if case.has_divisors else {}
    for name, shape in shapes.items():
        weight = normal(shape) / np.sqrt(shape[-1]) if len(shape) > 1 else np.exp(normal(shape) / 3)
        ty = gguf.GGMLQuantizationType[case.blocks if len(shape) > 1 else "F32"]
        blocks = gguf.quantize(weight.astype(np.float32), ty)
        writer.add_tensor(
            f"{name}.weight", gguf.dequantize(blocks, ty) if decoded else blocks, raw_dtype=None if decoded else ty
        )
        if name.endswith(case.biases):
            writer.add_tensor(f"{name}.bias", normal(shape[0], np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def check(case: Case, command: list[str], folder: Path) -> bool:
    model, text, sample = folder / "model.gguf", folder / "text", corpus(1, 1500)
    write_model(case, model, decoded=True)
    write_model(case, folder / "blocks.gguf", decoded=False)
    ours = [*command, "--model", str(folder / "blocks.gguf"), "--dtype", "f32"]

    text.write_bytes(sample.encode())
    tokens = last(r"\[[\d, ]+\]", run(*ours, "--raw", "--tokenize", "--", sample))
    same = tokens == last(r"\[[\d, ]+\]", run("llama-tokenize", "-m", model, "-f", text, "--ids", "--no-escape"))

    run(*ours, "--raw", "--logits", folder / "ours.npy", "--", PROMPT)
    run("llama-debug", "-m", model, "-p", PROMPT, "--save-logits", "--logits-output-dir", folder, *EXACT)
    error = np.abs(np.load(folder / "ours.npy") - np.fromfile(folder / "llamacpp-model.bin", np.float32)).max()

    text.write_text(PROMPT * 4, encoding="utf-8")
    found = last(r"Perplexity: ([\d.]+)", run(*ours, "--perplexity", text, "--context", "96"))
    expected = llama_perplexity("-m", model, "-f", text, "-c", "96", "-b", "96", *EXACT)

    answer = [*ours, "--ids", "--tokens", "8"]
    later = run(*answer, stdin="A first turn\nA second\n").splitlines()[-1]
    remembers = later == run(*answer, "--raw", "A first turn</s>A second</s>").splitlines()[-1]

    passed = same and remembers and error < 1e-3 and abs(float(found) / float(expected) - 1) < 1e-4
    print(
        f"{case.name}: {tokens.count(',') + 1} tokens {'agree' if same else 'DIFFER'}; logits differ by {error:.1e}; "
        f"perplexity {found} against {expected}; a second turn is {'right' if remembers else 'WRONG'}: "
        f"{'passed' if passed else 'FAILED'}",
        flush=True,
    )
    return bool(passed)


def is_refused(template: str, command: list[str], folder: Path) -> bool:
    write_model(Case("", "llama", "smollm", "F32", template=template), folder / "model.gguf", decoded=True)
    ask = [*command, "--model", str(folder / "model.gguf"), "--tokenize", "Hello"]
    done = subprocess.run(ask, capture_output=True, text=True, check=False)
    passed = done.returncode == 1 and REFUSED[template] in done.stderr
    print(f"{template}: {'refused' if passed else f'FAILED: {done.stderr[-2000:]}'}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default="cargo xtask chat", help="how to run the example")
    parser.add_argument("--match", default="", help="a part of the cases' names")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chosen = [case for case in CASES if options.match in case.name]
        results = [check(case, shlex.split(options.command), Path(folder)) for case in chosen]
        if options.match in "templates":
            results += [is_refused(template, shlex.split(options.command), Path(folder)) for template in REFUSED]
    return int(not results or not all(results))


if __name__ == "__main__":
    sys.exit(main())
