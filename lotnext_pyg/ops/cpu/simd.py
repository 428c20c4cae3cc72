"""Float32 LLVM vectors as a Numba type, since Numba does not keep a tile in registers by itself.

A *wide* vector spans several registers, so that one broadcast feeds several multiply-adds. A *narrow*
vector is one register. Arrays are addressed by flat index, with no bounds check.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
# Four wide vectors must fill no more than half of the registers.
NARROW, WIDE = (16, 64) if "+avx512f" in _FEATURES else (8, 16) if "+avx" in _FEATURES else (4, 16)

EXP_FLOOR = -60.0  # exp() is 0 below this, which keeps slow denormals out of the products that follow
_FLOAT = ir.FloatType()
_INT = ir.IntType(32)


class Vector(types.Type):
    """Numba's type for a SIMD register of float32 lanes."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


_wide = Vector(WIDE)
_narrow = Vector(NARROW)


def _instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a Numba function, of up to three arguments, from one that emits LLVM instructions.

    A type given as ``None`` is taken from the call: a parameter's own, or for the result, the first.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def typed(*given: Any) -> tuple[Any, Any]:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                operands = [
                    context.make_array(kind)(context, builder, value).data
                    if isinstance(kind, types.Array)
                    else value
                    for kind, value in zip(signature.args, values, strict=True)
                ]
                return emit(builder, *operands) or context.get_dummy_value()

            kinds = [fixed or kind for fixed, kind in zip(parameters, given, strict=True)]
            return (result or kinds[0])(*kinds), generate

        # Numba reads the argument count from the signature.
        by_count = (lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c))
        return intrinsic(by_count[len(parameters) - 1])

    return define


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _constant(value: float, element: Any = _FLOAT) -> Any:
    return ir.Constant(ir.VectorType(element, WIDE), [value] * WIDE)


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes)))


def _address(builder: Any, data: Any, index: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(data, [index]), ir.VectorType(_FLOAT, lanes).as_pointer())


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


def _splat(builder: Any, value: Any, lanes: int = WIDE) -> Any:
    return _pick(builder, builder.insert_element(_constant(0.0), value, _INT(0)), [0] * lanes)


def _where_positive(builder: Any, test: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, ir.Constant(test.type, None)), a, b)


def _load(lanes: int) -> Callable[..., Any]:
    return lambda builder, data, index: builder.load(_address(builder, data, index, lanes), align=4)


def _store(builder: Any, data: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _address(builder, data, index, vector.type.count), align=4)


def _prefetch(builder: Any, data: Any, index: Any) -> None:
    address = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))  # read, keep, data


def _fold(builder: Any, a: Any, b: Any, total: Any) -> Any:
    for start in range(0, WIDE, NARROW):
        lanes = range(start, start + NARROW)
        total = _fma(builder, _pick(builder, a, lanes), _pick(builder, b, lanes), total)
    return total


def _reduce(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, vector: Any) -> Any:
        while (lanes := vector.type.count) > 1:
            halves = (
                _pick(builder, vector, range(lanes // 2)),
                _pick(builder, vector, range(lanes // 2, lanes)),
            )
            vector = combine(builder, *halves)
        return builder.extract_element(vector, _INT(0))

    return emit


def _count(comparison: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Any, value: Any) -> Any:
        mask = builder.bitcast(
            builder.fcmp_ordered(comparison, vector, _splat(builder, value)), ir.IntType(WIDE)
        )
        return builder.ctpop(builder.zext(mask, ir.IntType(64)))

    return emit


_EXP2_POLYNOMIAL = np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(
    kind=np.polynomial.Polynomial
)


def _exp_minus(builder: Any, vector: Any, shift: Any) -> Any:
    """exp(vector - shift) as 2^whole * 2^fraction, to a relative 2e-7. The difference must be below 88."""
    power = builder.fsub(vector, _splat(builder, shift))
    # Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits; 127 is the exponent's bias.
    rounder = _constant(1.5 * 2**23 + 127)
    log2e = _constant(math.log2(math.e))
    whole = _fma(builder, power, log2e, rounder)
    fraction = _fma(builder, power, log2e, builder.fsub(rounder, whole))
    result, *lower = (_constant(float(coefficient)) for coefficient in _EXP2_POLYNOMIAL.coef[::-1])
    for coefficient in lower:
        result = _fma(builder, result, fraction, coefficient)
    exponent = builder.shl(builder.bitcast(whole, ir.VectorType(_INT, WIDE)), _constant(23, _INT))
    result = builder.fmul(result, builder.bitcast(exponent, result.type))
    return builder.select(builder.fcmp_ordered("<", power, _constant(EXP_FLOOR)), _constant(0.0), result)


load = _instruction(_wide, None, types.intp)(_load(WIDE))
load_narrow = _instruction(_narrow, None, types.intp)(_load(NARROW))
store = _instruction(types.none, None, types.intp, None)(_store)
prefetch = _instruction(types.none, None, types.intp)(_prefetch)  # harmless at any address
splat = _instruction(_wide, types.float32)(_splat)
splat_narrow = _instruction(_narrow, types.float32)(lambda builder, value: _splat(builder, value, NARROW))
where_positive = _instruction(None, None, None, None)(_where_positive)
lane = _instruction(types.float32, None, types.intp)(ir.IRBuilder.extract_element)
add = _instruction(None, None, None)(ir.IRBuilder.fadd)
multiply = _instruction(None, None, None)(ir.IRBuilder.fmul)
fma = _instruction(None, None, None, None)(_fma)
fold = _instruction(_narrow, _wide, _wide, _narrow)(_fold)  # total + a * b, summed down to one register
exp_minus = _instruction(_wide, _wide, types.float32)(_exp_minus)
count_above = _instruction(types.int64, _wide, types.float32)(_count(">"))
count_at_least = _instruction(types.int64, _wide, types.float32)(_count(">="))
lane_sum = _instruction(types.float32, None)(_reduce(ir.IRBuilder.fadd))
lane_max = _instruction(types.float32, None)(
    _reduce(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
)
