"""The platform's lowering rules. They need no device, so they serve `jax.export` too."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import callback, checkify, config, debugging, sharding_impls, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lax import linalg
from jax._src.tpu.linalg import eigh

from .. import callbacks
from ..tridiagonal import tridiagonal
from . import PLATFORM


def extend() -> None:
    """Gives the platform donation, callbacks, linear algebra and Pallas."""
    # JAX takes rules only for platforms that it knows.
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    mlir._platforms_with_donation.append(PLATFORM)
    mlir._platform_specific_lowerings[PLATFORM] = _Rules(mlir._platform_specific_lowerings[PLATFORM])
    register = functools.partial(mlir.register_lowering, platform=PLATFORM)
    for primitive in [debugging.debug_callback_p, debugging.debug_print_p, checkify.check_p]:
        register(primitive, mlir._platform_specific_lowerings["cpu"][primitive].rule)
    register(linalg.eigh_p, _on_plain_arrays(eigh._eigh_tpu_lowering))
    register(linalg.lu_p, _on_plain_arrays(_lu))
    register(linalg.tridiagonal_p, _on_plain_arrays(mlir.lower_fun(tridiagonal, multiple_results=True)))
    for primitive in [linalg.eig_p, linalg.schur_p, linalg.hessenberg_p, linalg.geqp3_p]:
        register(primitive, _on_host(primitive))
    emit_elsewhere = callback.emit_python_callback

    def emit(ctx: Any, function: Any, token: Any, operands: Any, avals: Any, result_avals: Any, **options: Any) -> Any:
        if tuple(ctx.module_context.platforms) != (PLATFORM,):
            return emit_elsewhere(ctx, function, token, operands, avals, result_avals, **options)
        if options.get("partitioned"):
            raise NotImplementedError("vulkhlo has no partitioned callbacks: put the callback inside a `shard_map`")
        # JAX says which device is to run it by a sharding on that device alone.
        shardings = getattr(options.get("sharding"), "shardings", ())
        rank = next((rank for sharding in shardings for rank in sharding.logical_device_ids or ()), 0)
        results, registered = _call(ctx, function, operands, avals, result_avals, rank)
        return results, token, registered

    callback.emit_python_callback = emit  # type: ignore[assignment]


def _call(ctx: Any, function: Any, operands: Any, avals: Any, result_avals: Any, rank: int) -> tuple[list[Any], Any]:
    """Callbacks run in the program's order and are never dropped, so a token can pass them by."""
    on_each_device = isinstance(ctx.module_context.axis_context, sharding_impls.SPMDAxisContext)
    registered = callbacks.register(function, avals, result_avals, None if on_each_device else rank)
    ctx.module_context.add_keepalive(registered)
    types = [mlir.ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in result_avals]
    number = str(registered.number)
    call = mlir.custom_call(
        "vulkhlo_callback", result_types=types, operands=operands, backend_config=number, has_side_effect=True
    )
    return list(call.results), registered


def _lu(ctx: Any, a: Any) -> Sequence[Any]:
    """Real matrices have blocked kernels. JAX's own loop takes the others, and small or very tall ones."""
    aval = ctx.avals_in[0]
    is_static = all(isinstance(size, int) for size in aval.shape)
    if is_static and aval.dtype in ("float32", "float64") and min(aval.shape[-2:]) > 16 and aval.shape[-2] <= 1 << 16:
        return list(linalg._lu_tpu_lowering_rule(ctx, a))
    return list(mlir.lower_fun(linalg._lu_python, multiple_results=True)(ctx, a))


def _on_plain_arrays(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A rule that traces Python, which need not say how its loops and gathers are sharded or vary over a mesh."""

    def plain_rule(ctx: Any, *operands: Any, **parameters: Any) -> Any:
        def plain(avals: Any) -> list[Any]:
            return [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in avals]

        with config._check_vma(False):
            plain_ctx = ctx.replace(avals_in=plain(ctx.avals_in), avals_out=plain(ctx.avals_out))
            return rule(plain_ctx, *operands, **parameters)

    return plain_rule


def _on_host(primitive: Any) -> Callable[..., Any]:
    """The rule that hands an op to JAX's CPU back end, in a callback."""

    def rule(ctx: Any, *operands: Any, **parameters: Any) -> Sequence[Any]:
        on_cpu = jax.jit(lambda *arrays: jax.tree.leaves(primitive.bind(*arrays, **parameters)))

        def function(*arrays: Any) -> Any:
            # The thread that calls need not have the settings of the one that traced.
            with jax.enable_x64():
                unused: dict[str, Any] = {"result_avals": None, "sharding": None, "vmap_method": None}
                return callback.pure_callback_impl(*arrays, callback=on_cpu, **unused)  # type: ignore[arg-type]

        return _call(ctx, function, operands, ctx.avals_in, ctx.avals_out, 0)[0]

    return rule


def _interpreted(primitive: Any) -> Callable[..., Any]:
    """The rule that turns a Pallas kernel into a loop of ordinary ops."""

    def rule(ctx: Any, *operands: Any, interpret: Any, **parameters: Any) -> Any:
        return mlir._lowerings[primitive].rule(ctx, *operands, interpret=interpret or True, **parameters)

    return rule


class _Rules(dict[Any, Any]):
    """The platform's table, which adds some rules when they are first looked up: their modules are slow to import."""

    def __contains__(self, primitive: Any) -> bool:
        make_rule = {"spsolve": _on_host, "pallas_call": _interpreted}.get(primitive.name)
        if make_rule and not super().__contains__(primitive):
            mlir.register_lowering(primitive, make_rule(primitive), platform=PLATFORM)
        return super().__contains__(primitive)

    def get(self, primitive: Any, default: Any = None) -> Any:
        return self[primitive] if primitive in self else default  # noqa: SIM401
