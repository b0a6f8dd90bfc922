"""Compiles a function with numba on its first call, and keeps the machine code on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

from tokenloom.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

BLOCK = 16
"""The bytes that `copy_block` copies."""
_njit: Any = numba.njit
_SOURCES = hashlib.sha256(
    b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Decorate a compiled function that Python calls.

    numba caches it in `NUMBA_CACHE_DIR`, or beside the source, or in the user's cache folder.
    """
    # numba notices changes only in the function's own file, so put all kernels' hash in its name.
    function.__qualname__ += f"_{_SOURCES}"
    try:
        return _njit(cache=True, nogil=True)(function)
    except RuntimeError:  # None of those folders can be written, so each process compiles.
        return _njit(nogil=True)(function)


def inner(function: Function) -> Function:
    """Decorate an inlined helper that only kernels call. It must not allocate arrays."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return _njit(_nrt=False, forceinline=True, **options)(function)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]`, inside a kernel. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, number(0), number(3), number(1)])  # Read, keep, data.
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy_block(context: Any, target: Any, to: Any, source: Any, at: Any) -> Any:
    """Copy `BLOCK` bytes from `source[at]` on to `target[to]`, inside a kernel and without a loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(n: int) -> Any:
            array = context.make_array(signature.args[n])(context, builder, arguments[n])
            return builder.gep(array.data, [arguments[n + 1]])

        cgutils.raw_memcpy(builder, address(0), address(2), ir.IntType(64)(BLOCK), 1)
        return context.get_dummy_value()

    return numba.void(target, numba.int64, source, numba.int64), generate


def read_only(array: Array) -> Array:
    """A view that cannot be written to. numba would compile a kernel again for one that can."""
    view = array.view()
    view.flags.writeable = False
    return view
