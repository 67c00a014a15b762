"""The two innermost loops, written as vector instructions.

The compiler does not by itself keep a row of sums in registers across a loop, which is where the
speed of both products lies. These intrinsics say so in LLVM's portable vector types. They check no
bounds, and take C-contiguous arrays.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

VECTOR_BYTES = 32
PANEL_VECTORS = 8
TILE_ROWS = 6
TILE_COLUMNS = 16

_I1, _I32, _I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)


class _VectorBuilder:
    """Emits instructions on vectors of one floating-point type."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder = builder
        dtype = signature.args[0].dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        self.type = ir.VectorType(context.get_value_type(dtype), self.lanes)
        self.suffix = f"emitter{self.lanes}f{dtype.bitwidth}"
        # Arrays become pointers to their first item, and numbers become 64 bits wide.
        self.arguments = [
            context.make_array(value_type)(context, builder, value).data
            if isinstance(value_type, types.Array)
            else context.cast(builder, value, value_type, types.int64)
            for value_type, value in zip(signature.args, values, strict=True)
        ]

    def call_intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        value_type = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, value_type, name)
        return self.builder.call(function, arguments)

    def offset(self, pointer: Any, index: Any, stride: Any = None) -> Any:
        offset = index if stride is None else self.builder.mul(index, stride)
        return self.builder.gep(pointer, [offset])

    def splat(self, value: Any) -> Any:
        undefined = ir.Constant(ir.VectorType(value.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(undefined, value, _I32(0))
        return self.builder.shuffle_vector(first, undefined, ir.VectorType(_I32, self.lanes)(None))

    def mask_first_lanes(self, count: Any) -> Any:
        """A mask of the first ``count`` lanes."""
        lanes = ir.VectorType(_I32, self.lanes)(list(range(self.lanes)))
        return self.builder.icmp_signed("<", lanes, self.splat(self.builder.trunc(count, _I32)))

    def load(self, pointer: Any, mask: Any = None) -> Any:
        pointer = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            return self.builder.load(pointer, align=4)
        name = f"llvm.masked.load.{self.suffix}.p0"
        return self.call_intrinsic(name, self.type, pointer, _I32(4), mask, self.type(None))

    def store(self, value: Any, pointer: Any, mask: Any = None) -> None:
        pointer = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            self.builder.store(value, pointer, align=4)
        else:
            name = f"llvm.masked.store.{self.suffix}.p0"
            self.call_intrinsic(name, ir.VoidType(), value, pointer, _I32(4), mask)

    def allocate_register(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def add_product(self, register: Any, left: Any, right: Any) -> None:
        total = self.builder.load(register)
        name = f"llvm.fmuladd.{self.suffix}"
        self.builder.store(self.call_intrinsic(name, self.type, left, right, total), register)

    def prefetch(self, pointer: Any) -> None:
        pointer = self.builder.bitcast(pointer, cgutils.voidptr_t)
        self.call_intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))

    def iterate_cases(self, value: Any, cases: range) -> Any:
        """Yield each case with the builder placed in the branch that ``value`` selects."""
        done = self.builder.append_basic_block()
        switch = self.builder.switch(value, done)
        for case in cases:
            self.builder.position_at_end(self.builder.append_basic_block())
            switch.add_case(case, self.builder.block)
            yield case
            self.builder.branch(done)
        self.builder.position_at_end(done)


def _emit_panel(context: Any, builder: Any, signature: Any, values: Any) -> None:
    emitter = _VectorBuilder(context, builder, signature, values)
    out, x, bias, indices, weights = emitter.arguments[:5]
    stride, bias_stride, row, start, stop, column, width, distance = emitter.arguments[5:]
    out, x = emitter.offset(emitter.offset(out, row, stride), column), emitter.offset(x, column)
    bias = emitter.offset(emitter.offset(bias, row, bias_stride), column)
    lanes = _I64(emitter.lanes)
    vectors = builder.udiv(builder.add(width, _I64(emitter.lanes - 1)), lanes)
    vectors = builder.select(builder.icmp_signed("<", width, lanes), _I64(0), vectors)

    def get_neighbor_pointer(entry: Any) -> Any:
        return emitter.offset(
            x, builder.sext(builder.load(emitter.offset(indices, entry)), _I64), stride
        )

    for count in emitter.iterate_cases(vectors, range(PANEL_VECTORS + 1)):
        # The last vector overlaps the one before, so only a row under one vector needs a mask.
        mask = None if count else emitter.mask_first_lanes(width)
        offsets = [_I64(i * emitter.lanes) for i in range(count - 1)]
        offsets.append(builder.sub(width, lanes) if count else _I64(0))
        sums = [
            emitter.allocate_register(emitter.load(emitter.offset(bias, offset), mask))
            for offset in offsets
        ]
        with cgutils.for_range(builder, stop, start) as loop:
            with builder.if_then(builder.icmp_signed("!=", distance, _I64(0))):
                later = get_neighbor_pointer(builder.add(loop.index, distance))
                for offset in [*offsets[::2], builder.sub(width, _I64(1))]:
                    emitter.prefetch(emitter.offset(later, offset))
            weight = emitter.splat(builder.load(emitter.offset(weights, loop.index)))
            source = get_neighbor_pointer(loop.index)
            for total, offset in zip(sums, offsets, strict=True):
                emitter.add_product(
                    total, weight, emitter.load(emitter.offset(source, offset), mask)
                )
        for total, offset in zip(sums, offsets, strict=True):
            emitter.store(builder.load(total), emitter.offset(out, offset), mask)


@intrinsic
def sum_panel(typing: Any, arrays: Any, numbers: Any) -> Any:
    """``out[row, c] = bias[row, c] + Σ weights[k] · x[indices[k], c]`` for k from start to stop.

    ``arrays`` is ``(out, x, bias, indices, weights)`` and ``numbers`` is ``(stride,
    bias_stride, row, start, stop, column, width, distance)``. c covers ``width`` columns from
    ``column``, at most ``PANEL_VECTORS`` vectors.
    The row that is needed ``distance`` entries later is prefetched.
    """
    return types.void(arrays, numbers), _unpack_arguments(_emit_panel)


def _emit_tile(context: Any, builder: Any, signature: Any, values: Any) -> None:
    emitter = _VectorBuilder(context, builder, signature, values)
    out, base, a, b = (
        emitter.offset(emitter.arguments[i], emitter.arguments[4 + i]) for i in range(4)
    )
    stride, base_stride, a_row, a_step, rows, columns, depth = emitter.arguments[8:]
    # Rows past the edge repeat the last one, and write the same numbers to the same address.
    last = builder.sub(rows, _I64(1))
    row_numbers = [
        builder.select(builder.icmp_signed("<", _I64(i), last), _I64(i), last)
        for i in range(TILE_ROWS)
    ]
    for whole in emitter.iterate_cases(builder.udiv(columns, _I64(emitter.lanes)), range(3)):
        # With one whole vector there may be a part of a second.
        for count in emitter.iterate_cases(
            builder.udiv(builder.add(columns, _I64(7)), _I64(8)), range(1, 3)
        ):
            if not whole <= count <= whole + 1:
                continue
            offsets = [_I64(i * emitter.lanes) for i in range(count)]
            masks = [None] * whole + [
                emitter.mask_first_lanes(builder.sub(columns, offsets[-1]))
            ] * (count - whole)
            vectors_and_masks = list(zip(offsets, masks, strict=True))
            sums = [
                [
                    emitter.allocate_register(
                        emitter.load(emitter.offset(emitter.offset(base, i, base_stride), o), m)
                    )
                    for o, m in vectors_and_masks
                ]
                for i in row_numbers
            ]
            starts = [emitter.offset(a, i, a_row) for i in row_numbers]
            with cgutils.for_range(builder, depth) as loop:
                right = emitter.offset(b, loop.index, _I64(TILE_COLUMNS))
                rights = [emitter.load(emitter.offset(right, offset)) for offset in offsets]
                for start, totals in zip(starts, sums, strict=True):
                    left = emitter.splat(builder.load(emitter.offset(start, loop.index, a_step)))
                    for total, vector in zip(totals, rights, strict=True):
                        emitter.add_product(total, left, vector)
            for i, totals in zip(row_numbers, sums, strict=True):
                for total, (offset, mask) in zip(totals, vectors_and_masks, strict=True):
                    emitter.store(
                        builder.load(total),
                        emitter.offset(emitter.offset(out, i, stride), offset),
                        mask,
                    )


@intrinsic
def multiply_tile(typing: Any, arrays: Any, starts: Any, numbers: Any) -> Any:
    """``out[i, j] = base[i, j] + Σ a[i · a_row + k · a_step] · b[k, j]``, in float32.

    ``arrays`` is ``(out, base, a, b)``, ``starts`` says at which item of each the tile begins,
    and ``numbers`` is ``(stride, base_stride, a_row, a_step, rows, columns, depth)``. ``b`` is
    ``TILE_COLUMNS`` wide.
    """
    return types.void(arrays, starts, numbers), _unpack_arguments(_emit_tile)


def _emit_copy(context: Any, builder: Any, signature: Any, values: Any) -> None:
    emitter = _VectorBuilder(context, builder, signature, values)
    out, source, out_start, start, stride, columns, depth = emitter.arguments
    offsets = [_I64(offset) for offset in range(0, TILE_COLUMNS, emitter.lanes)]
    masks = [emitter.mask_first_lanes(builder.sub(columns, offset)) for offset in offsets]
    with cgutils.for_range(builder, depth) as loop:
        row = emitter.offset(emitter.offset(source, start), loop.index, stride)
        target = emitter.offset(emitter.offset(out, out_start), loop.index, _I64(TILE_COLUMNS))
        for offset, mask in zip(offsets, masks, strict=True):
            emitter.store(
                emitter.load(emitter.offset(row, offset), mask), emitter.offset(target, offset)
            )


@intrinsic
def copy_panel(typing: Any, arrays: Any, numbers: Any) -> Any:
    """Copy ``depth`` rows into the layout of ``multiply_tile``'s ``b``, padded with zeros.

    ``arrays`` is ``(out, source)`` and ``numbers`` is ``(out_start, start, stride, columns,
    depth)``.
    """
    return types.void(arrays, numbers), _unpack_arguments(_emit_copy)


@intrinsic
def prefetch(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Prefetch ``count`` float32 elements from ``start``. They may lie past the array's end."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emitter = _VectorBuilder(context, builder, signature, values)
        array, start, count = emitter.arguments
        with cgutils.for_range_slice(builder, start, builder.add(start, count), _I64(16)) as loop:
            emitter.prefetch(emitter.offset(array, loop[0]))

    return types.void(array, start, count), emit_code


def _unpack_arguments(emit: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, groups: Any) -> Any:
        argument_types = [value_type for group in signature.args for value_type in group]
        values = [value for group in groups for value in cgutils.unpack_tuple(builder, group)]
        emit(context, builder, types.void(*argument_types), values)
        return context.get_dummy_value()

    return generate_code
