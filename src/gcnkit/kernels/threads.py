"""Running a kernel on several threads.

Numba takes seconds to compile each ``prange`` loop, and such a loop kills a forked process. So
there is one, the launcher, which calls a kernel by its address. A kernel is then compiled once, as
ordinary serial code for one thread's range of the work, and runs with or without the launcher.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gcnkit.kernels.compilation import compile_inline, compile_kernel, enable_disk_cache

# OpenMP shares PyTorch's threads, where TBB would start a second pool. On macOS a second OpenMP
# beside PyTorch's can crash.
_THREADING_LAYERS = (
    ["workqueue", "omp", "tbb"] if sys.platform == "darwin" else ["omp", "workqueue", "tbb"]
)
_I64 = ir.IntType(64)
# The type of a kernel body, (arguments, thread, count),
# and of the launcher, (body, arguments, count).
_ROUTINE = ir.FunctionType(ir.VoidType(), [_I64] * 3)

# Held while a kernel uses the pool, which not every threading layer lets two callers enter.
# A forked child inherits a pool without its threads, so there the lock is never released.
_pool_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool_lock.acquire(blocking=False))


@intrinsic
def _call_routine(typing: Any, address: Any, arguments: Any, thread: Any, thread_count: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], _ROUTINE.as_pointer()), values[1:])

    return types.void(*[types.int64] * 4), emit_code


@enable_disk_cache
@numba.njit(parallel=True)
def _launch_threads(address: int, arguments: int, thread_count: int) -> None:
    for thread in numba.prange(thread_count):
        _call_routine(address, arguments, thread, thread_count)


@cache
def get_launcher_address() -> int:
    """Start Numba's threads, and return the launcher's address.

    Starting them resets OpenMP's thread count, which the caller may restore.
    """
    previous = numba.config.THREADING_LAYER_PRIORITY
    if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
        numba.config.THREADING_LAYER_PRIORITY = _THREADING_LAYERS
    try:
        numba.get_num_threads()
    finally:
        numba.config.THREADING_LAYER_PRIORITY = previous
    signature = (types.int64,) * 3
    _launch_threads.compile(signature)
    compiled = _launch_threads.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


@intrinsic
def _run_on_threads(typing: Any, body: Any, launch: Any, thread_count: Any, arguments: Any) -> Any:
    """Call ``body(thread, thread_count, *arguments)`` per thread, serially if ``launch`` is 0."""
    called = typing.resolve_function_type(body, (types.int64, types.int64, *arguments), {})

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _, launch, thread_count, packed = values
        routine = ir.Function(builder.module, _ROUTINE, builder.module.get_unique_name("thread"))
        routine.linkage = "internal"
        inner = ir.IRBuilder(routine.append_basic_block())
        unpacked = inner.load(inner.inttoptr(routine.args[0], packed.type.as_pointer()))
        compiled = body.dispatcher.overloads[called.args]
        context.add_linking_libs([compiled.library])
        function = context.declare_function(builder.module, compiled.fndesc)
        context.call_conv.call_function(
            inner,
            function,
            called.return_type,
            called.args,
            [*routine.args[1:], *cgutils.unpack_tuple(inner, unpacked)],
        )
        inner.ret_void()

        frame = builder.ptrtoint(cgutils.alloca_once_value(builder, packed), _I64)
        with builder.if_else(builder.icmp_signed("==", launch, _I64(0))) as (serial, parallel):
            with serial, cgutils.for_range(builder, thread_count) as loop:
                builder.call(routine, [frame, loop.index, thread_count])
            with parallel:
                address = builder.ptrtoint(routine, _I64)
                launch = builder.inttoptr(launch, _ROUTINE.as_pointer())
                builder.call(launch, [address, frame, thread_count])

    return types.void(body, types.int64, types.int64, arguments), emit_code


_body: Any = None


def _enter_kernel(launch: int, thread_count: int, arguments: tuple[Any, ...]) -> None:
    _run_on_threads(_body, launch, thread_count, arguments)


class ParallelKernel:
    """Turns ``f(thread, thread_count, ...)`` into a parallel kernel ``f(thread_count, ...)``.

    Where the pool cannot be used the calls run serially, with the same result.

    Attributes:
        body: The function compiled inline, for other kernels to call.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        # A copy of _enter_kernel that calls this function, and is cached under its name and file.
        code = _enter_kernel.__code__.replace(co_filename=function.__code__.co_filename)
        self.body = compile_inline(function)
        scope = {
            "__name__": function.__module__,
            "_run_on_threads": _run_on_threads,
            "_body": self.body,
        }
        entry = FunctionType(code, scope)
        entry.__qualname__ = function.__qualname__
        self._kernel = compile_kernel(entry)
        self.__doc__ = function.__doc__

    def __call__(self, thread_count: int, *arguments: Any) -> None:
        if thread_count == 1 or not _pool_lock.acquire(blocking=False):
            self._kernel(0, thread_count, arguments)
            return
        try:
            address = get_launcher_address()
            if thread_count >= numba.config.NUMBA_NUM_THREADS:  # Reading the count takes two locks.
                self._kernel(address, thread_count, arguments)
                return
            previous = numba.get_num_threads()
            numba.set_num_threads(thread_count)
            try:
                self._kernel(address, thread_count, arguments)
            finally:
                numba.set_num_threads(previous)
        finally:
            _pool_lock.release()


@compile_inline
def split_range(thread: int, thread_count: int, total: int) -> tuple[int, int]:
    """Return the start and stop of one thread's share of ``total`` items."""
    return total * thread // thread_count, total * (thread + 1) // thread_count
