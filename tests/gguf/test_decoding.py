"""Every block type decodes to the bits of the `gguf` package's `dequantize`, from a file that the package wrote."""

import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

BUILD = Path(os.environ.get("BUILD", Path(__file__).resolve().parents[2] / "target/debug"))
TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
# As `[.., blocks]`. Rows of an odd number of blocks start at every alignment.
SHAPES = [(61, 9), (2, 3, 1)]


def random_blocks(ty, shape):
    """Random bytes, among which blocks are drawn again until their values are finite."""
    random, width = np.random.default_rng([ty, *shape]), gguf.GGML_QUANT_SIZES[ty][1]
    blocks = random.integers(0, 256, (np.prod(shape), width), np.uint8)
    if ty == gguf.GGMLQuantizationType.MXFP4:
        blocks[:4, 0] = [0, 1, 2, 252]
    with np.errstate(all="ignore"):
        while (bad := ~np.isfinite(gguf.dequantize(blocks, ty)).all(-1)).any():
            blocks[bad] = random.integers(0, 256, (bad.sum(), width), np.uint8)
    return blocks.reshape(*shape[:-1], -1)


@pytest.fixture(scope="module", params=["interpreter", "vulkan"])
def decoded(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    writer = gguf.GGUFWriter(folder / "in.gguf", "test")
    for ty in map(gguf.GGMLQuantizationType.__getitem__, TYPES):
        for shape in SHAPES:
            writer.add_tensor(f"{ty.name}{shape}", random_blocks(ty, shape), raw_dtype=ty)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    device = ["interpreter"] if request.param == "interpreter" else []
    subprocess.run([BUILD / "examples/dequantize", folder / "in.gguf", folder / "out.safetensors", *device], check=True)
    return load_file(folder / "out.safetensors")


@pytest.mark.parametrize("name", TYPES)
def test_the_bits_are_those_of_the_gguf_package(decoded, name):
    ty = gguf.GGMLQuantizationType[name]
    for shape in SHAPES:
        found, expected = decoded[f"{name}{shape}"], gguf.dequantize(random_blocks(ty, shape), ty)
        assert found.shape == expected.shape
        # A device may flush a subnormal result.
        kept = (expected == 0) | (np.abs(expected) >= np.finfo(np.float32).tiny)
        np.testing.assert_array_equal(found.view(np.uint32)[kept], expected.view(np.uint32)[kept])
