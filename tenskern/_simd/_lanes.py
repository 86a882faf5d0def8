# mypy: ignore-errors
"""A SIMD type for Numba: one float64 for each of `LANES` items of a batch.

Small matrices give a compiler nothing to vectorise. Laid side by side, one in each lane, they all
follow one scalar algorithm at the full width of the processor. Inside a kernel, lanes values take
``+ - * /``, `abs` and comparisons, mixed freely with numbers; comparisons give masks, which take
``& | ~``. `pointer` views an array as a run of lanes values, indexed like an array and advanced
with ``+``. Nothing checks bounds.
"""

import operator

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model


def _width():
    features = config.CPU_FEATURES
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:
            features = ""
    return 8 if "+avx512f" in features else 4


LANES = _width()

_DOUBLE, _INT = ir.DoubleType(), ir.IntType(32)
_VECTOR, _BITS = ir.VectorType(_DOUBLE, LANES), ir.VectorType(ir.IntType(64), LANES)


class _Lanes(types.Type):
    def __init__(self):
        super().__init__(f"lanes{LANES}")

    def can_convert_from(self, context, other):
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None

    def unify(self, context, other):
        return self if self.can_convert_from(context, other) else None


class _Mask(types.Type):
    def __init__(self):
        super().__init__(f"mask{LANES}")


lanes, mask = _Lanes(), _Mask()
_RUN, _SCALARS = types.CPointer(lanes), types.CPointer(types.float64)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, _VECTOR)


@register_model(_Mask)
class _MaskModel(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, ir.VectorType(ir.IntType(1), LANES))


@lower_cast(types.Number, _Lanes)
def _broadcast(context, builder, source, target, value):
    value = context.cast(builder, value, source, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)([0] * LANES))


def _define(functions, signature, emit):
    """Give Python operators a meaning, wherever one operand is of the signature's first type."""

    class Template(AbstractTemplate):
        def generic(self, arguments, keywords):
            if len(arguments) == len(signature.args) and signature.args[0] in arguments:
                pairs = zip(arguments, signature.args, strict=True)
                if all(self.context.can_convert(*pair) for pair in pairs):
                    return signature
            return None

    for function in functions:
        infer_global(function)(Template)
        lower_builtin(function, *signature.args)(lambda _, builder, __, xs: emit(builder, *xs))


def _llvm(name):
    def emit(builder, *values):
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, values)

    return emit


def _define_operators():
    for name, code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        _define(
            [getattr(operator, name), getattr(operator, f"i{name}")],
            lanes(lanes, lanes),
            lambda builder, a, b, code=code: getattr(builder, code)(a, b, flags=["contract"]),
        )
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        _define(
            [getattr(operator, name)],
            mask(lanes, lanes),
            lambda builder, a, b, sign=sign: builder.fcmp_ordered(sign, a, b),
        )
    _define([operator.neg], lanes(lanes), lambda builder, a: builder.fneg(a, flags=["contract"]))
    _define([abs], lanes(lanes), _llvm("fabs"))
    _define([operator.and_, operator.iand], mask(mask, mask), ir.IRBuilder.and_)
    _define([operator.or_, operator.ior], mask(mask, mask), ir.IRBuilder.or_)
    _define([operator.invert], mask(mask), ir.IRBuilder.not_)
    for kind in (_RUN, _SCALARS, types.CPointer(types.int32)):
        _define([operator.add], kind(kind, types.intp), lambda builder, p, n: builder.gep(p, [n]))


_define_operators()


def _instruction(signature, emit):
    """A function for kernels, whose code ``emit(builder, *values)`` writes in place."""

    def generate(context, builder, signature, values):
        return emit(builder, *values)

    typers = {
        0: lambda context: (signature, generate),
        1: lambda context, a: (signature, generate),
        2: lambda context, a, b: (signature, generate),
        3: lambda context, a, b, c: (signature, generate),
    }
    return intrinsic(typers[len(signature.args)])


def _larger(builder, a, b):
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _any(builder, flags):
    bits = ir.IntType(LANES)
    return builder.icmp_unsigned("!=", builder.bitcast(flags, bits), bits(0))


def _on_bits(code):
    def emit(builder, x, operand):
        first = builder.insert_element(_BITS(ir.Undefined), operand, _INT(0))
        operands = builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)([0] * LANES))
        return builder.bitcast(getattr(builder, code)(builder.bitcast(x, _BITS), operands), _VECTOR)

    return _instruction(lanes(lanes, types.int64), emit)


splat = _instruction(lanes(lanes), lambda builder, x: x)  # a number, in every lane
lane_numbers = _instruction(lanes(), lambda builder: _VECTOR(list(map(float, range(LANES)))))
sqrt = _instruction(lanes(lanes), _llvm("sqrt"))
copysign = _instruction(lanes(lanes, lanes), _llvm("copysign"))
maximum = _instruction(lanes(lanes, lanes), _larger)  # the second, if either is NaN
where = _instruction(lanes(mask, lanes, lanes), ir.IRBuilder.select)
any_lane = _instruction(types.boolean(mask), _any)
bits_and, bits_or, bits_left, bits_right = map(_on_bits, ("and_", "or_", "shl", "lshr"))
bits_xor, bits_plus = map(_on_bits, ("xor", "add"))

# `scalars(p)[LANES * i + lane]` is one lane of `p[i]`.
scalars = _instruction(_SCALARS(_RUN), lambda builder, p: builder.bitcast(p, _DOUBLE.as_pointer()))


def _anywhere(builder, place):
    return builder.bitcast(place, _VECTOR.as_pointer())


# `LANES` consecutive numbers as one lanes value, from and to addresses of any alignment.
load = _instruction(
    lanes(_SCALARS), lambda builder, p: builder.load(_anywhere(builder, p), align=8)
)
store = _instruction(
    types.void(_SCALARS, lanes),
    lambda builder, p, x: builder.store(x, _anywhere(builder, p), align=8) and None,
)


@intrinsic
def transpose_block(context, source, source_stride, target, target_stride):
    """Copy `LANES` rows of `LANES` numbers as columns, turning them in registers."""

    def generate(context, builder, signature, values):
        def row(first, stride, i):
            return _anywhere(builder, builder.gep(first, [builder.mul(stride, stride.type(i))]))

        rows = [builder.load(row(*values[:2], i), align=8) for i in range(LANES)]
        for bit in (1, 2, 4)[: LANES.bit_length() - 1]:  # swap this bit of the row and the lane
            sources = [j - bit + LANES if j & bit else j for j in range(LANES)]
            picks = [ir.VectorType(_INT, LANES)([j + k for j in sources]) for k in (0, bit)]
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], picks[bool(i & bit)])
                for i in range(LANES)
            ]
        for i, value in enumerate(rows):
            builder.store(value, row(*values[2:], i), align=8)

    return types.void(_SCALARS, types.intp, _SCALARS, types.intp), generate


def _data(context, builder, signature, values):
    return context.make_array(signature.args[0])(context, builder, values[0]).data


@intrinsic
def address(context, array):
    """The first entry of a float64 or int32 array, which must be an argument of the kernel."""
    return types.CPointer(array.dtype)(array), _data


@intrinsic
def pointer(context, array):
    """As `address`, as a run of lanes values; the array must be aligned, as `launch` does."""

    def generate(context, builder, signature, values):
        return builder.bitcast(_data(context, builder, signature, values), _VECTOR.as_pointer())

    return _RUN(array), generate


@intrinsic
def registers(context):
    """Room for 32 lanes values, which stay in registers if their indices are fixed."""

    def generate(context, builder, signature, values):
        return cgutils.alloca_once(builder, context.get_value_type(lanes), size=32)

    return types.CPointer(lanes)(), generate


@intrinsic
def prefetch(context, place):
    """Ask for a cache line ahead of its use. Any address will do: nothing is read."""

    def generate(context, builder, signature, values):
        integer = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[integer] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", fnty=kind)
        line = builder.bitcast(values[0], cgutils.voidptr_t)
        builder.call(function, [line, integer(0), integer(3), integer(1)])

    return types.void(place), generate
