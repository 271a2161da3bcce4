"""Every use of JAX's private modules. JAX keys several features on the platform's name, and has no API to add one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jax._src import callback, checkify, compilation_cache, debugging, sharding_impls, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lax import linalg
from jax._src.tpu.linalg import eigh

PLATFORM = "vulkan"

ir_context = mlir.make_ir_context


def register_plugin(library: Path, priority: int) -> None:
    """Adds the back end, and lets the persistent compilation cache serve it."""
    xla_bridge.register_plugin(PLATFORM, priority=priority, library_path=str(library))
    is_cache_used = compilation_cache.is_cache_used

    def is_cache_used_here(backend: Any) -> bool:
        return compilation_cache._is_cache_enabled() if backend.platform == PLATFORM else is_cache_used(backend)

    compilation_cache.is_cache_used = is_cache_used_here


def extend_lowering(register_callback: Callable[..., Any]) -> None:
    """Gives the platform donation, `eigh` and callbacks. That needs no device, so it serves `jax.export` too."""
    # JAX takes rules only for platforms that it knows.
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    mlir._platforms_with_donation.append(PLATFORM)
    for primitive in [debugging.debug_callback_p, debugging.debug_print_p, checkify.check_p]:
        mlir.register_lowering(primitive, mlir._platform_specific_lowerings["cpu"][primitive].rule, platform=PLATFORM)
    mlir.register_lowering(linalg.eigh_p, eigh._eigh_tpu_lowering, platform=PLATFORM)
    emit_elsewhere = callback.emit_python_callback

    def emit(ctx: Any, function: Any, token: Any, operands: Any, avals: Any, result_avals: Any, **options: Any) -> Any:
        if tuple(ctx.module_context.platforms) != (PLATFORM,):
            return emit_elsewhere(ctx, function, token, operands, avals, result_avals, **options)
        if options.get("partitioned"):
            raise NotImplementedError("vulkhlo has no partitioned callbacks: put the callback inside a `shard_map`")
        once = not isinstance(ctx.module_context.axis_context, sharding_impls.SPMDAxisContext)
        registered = register_callback(function, avals, result_avals, once)
        ctx.module_context.add_keepalive(registered)
        return _call(registered.number, operands, result_avals), token, registered

    callback.emit_python_callback = emit  # type: ignore[assignment]


def _call(number: int, operands: Sequence[Any], result_avals: Sequence[Any]) -> list[Any]:
    """Callbacks run in the program's order and are never dropped, so a token can pass them by."""
    types = [mlir.ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in result_avals]
    call = mlir.custom_call(
        "vulkhlo_callback", result_types=types, operands=operands, backend_config=str(number), has_side_effect=True
    )
    return list(call.results)
