"""Splits a program among devices with Shardy, which is part of jaxlib.

Shardy aborts the process on what it cannot handle, so it runs in a child, which serves one request after another.
"""

import atexit
import contextlib
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

_logger = logging.getLogger(__name__)

_PROPAGATE = "builtin.module(sdy-propagation-pipeline)"
_PARTITION = """builtin.module(
    func.func(sdy-insert-explicit-reshards{enable-full-version=true}),
    sdy-resolve-permutation-factors{partition-count=COUNT},
    func.func(sdy-reshard-to-collectives),
    sdy-pad-for-divisibility,
    sdy-convert-global-to-local{enable-rgv3=false partition-count=COUNT},
    sdy-drop-sharding-and-mesh)"""
_NEWEST_STABLEHLO = "1.25.3"

_lock = threading.Lock()
_child: Any = None


def partition(count: int, modules: list[bytes]) -> list[bytes]:
    """As many of these as can be made: the module with shardings for its inputs and outputs, then one device's part."""
    global _child
    stages: list[bytes] = []
    with _lock:
        try:
            _child = _child or _start()
            pickle.dump((modules[0], count), _child.stdin)
            _child.stdin.flush()
            while (stage := pickle.load(_child.stdout)) is not None:
                stages.append(stage)
        except BaseException as error:
            _stop()
            if not isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise
    if len(stages) < 2:
        _logger.info("The program is not partitioned, so each device computes all that is outside a shard_map.")
    return stages


def _start() -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu"}
    errors = None if _logger.isEnabledFor(logging.DEBUG) else subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", __name__]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)


@atexit.register
def _stop() -> None:
    global _child
    child, _child = _child, None
    if child:
        with contextlib.suppress(OSError), child:
            child.kill()


def _stages(artifact: bytes, count: int) -> Iterator[bytes]:
    from jaxlib.mlir.dialects import stablehlo
    from jaxlib.mlir.ir import SymbolTable
    from jaxlib.mlir.passmanager import PassManager

    from .internals import ir_context

    version = stablehlo.get_smaller_version(_NEWEST_STABLEHLO, stablehlo.get_current_version())
    with ir_context() as context:
        original, module = (stablehlo.deserialize_portable_artifact(context, artifact) for _ in range(2))
        PassManager.parse(_PROPAGATE).run(module.operation)
        plain, sharded = (SymbolTable(each.operation)["main"].attributes for each in (original, module))
        for name in ["arg_attrs", "res_attrs"]:
            if name in sharded:
                plain[name] = sharded[name]
        yield stablehlo.serialize_portable_artifact(original, version, allow_other_dialects=True)

        # Shardy would call a callback on shares of its operands.
        if b"vulkhlo_callback" not in artifact:
            PassManager.parse(_PARTITION.replace("COUNT", str(count))).run(module.operation)
            yield stablehlo.serialize_portable_artifact(module, version, allow_other_dialects=True)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def reply(stage: bytes | None) -> None:
        pickle.dump(stage, replies)
        replies.flush()

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        try:
            for stage in _stages(*request):
                reply(stage)
        except Exception:
            _logger.exception("Shardy refused the program.")
        reply(None)


if __name__ == "__main__":
    _serve()
