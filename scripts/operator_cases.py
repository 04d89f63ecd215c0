"""Random nodes of each operator, over its attributes, types and corner values, for compare_operators.py.

A recipe need not give a valid node: what ONNX's checker or ONNX Runtime refuses is left out.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx

Array = np.ndarray[Any, Any]
T = TypeVar("T")

INT32_MAX, INT64_MAX = 2**31 - 1, 2**63 - 1
TYPES = ["float", "double", "float16", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
CORNERS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 30.0, -30.0, 200.0, math.inf, -math.inf, math.nan]


@dataclass
class Case:
    inputs: list[Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1


def ints(values: Any) -> Array:
    return np.array(values, np.int64)


def floats(values: Any) -> Array:
    return np.array(values, np.float32)


def dtype_of(name: str) -> np.dtype[Any]:
    return np.dtype("float32" if name == "float" else name)


class Draw(random.Random):
    """The choices for one node."""

    def __init__(self, seed: str, schema: onnx.defs.OpSchema) -> None:
        super().__init__(seed)
        self.schema, self.op, self.opset = schema, schema.name, schema.since_version
        allowed = [name for name in TYPES if schema.inputs and f"tensor({name})" in schema.inputs[0].types]
        self.dtype = dtype_of(
            "float" if not allowed or ("float" in allowed and self.chance()) else self.choice(allowed)
        )

    def chance(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def pick(self, *choices: T) -> T:
        return self.choice(choices)

    def maybe(self, value: T, probability: float = 0.5) -> T | None:
        return value if self.chance(probability) else None

    def flag(self) -> int | None:
        return self.pick(None, 0, 1)

    def some(self, count: int, low: int, high: int) -> list[int]:
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, lowest_rank: int = 0, highest_rank: int = 3) -> list[int]:
        return [0 if self.chance(0.04) else size for size in self.some(self.randint(lowest_rank, highest_rank), 1, 4)]

    def axis(self, rank: int) -> int:
        return self.randint(-rank if self.opset >= 11 else 0, max(rank - 1, 0))

    def axes(self, rank: int) -> list[int]:
        chosen = self.sample(range(rank), self.randint(min(rank, 1), rank))
        return [axis - rank if self.opset >= 11 and self.chance() else axis for axis in chosen]

    def tensor(self, shape: Sequence[int], low: float = -3, high: float = 3, dtype: Any = None) -> Array:
        dtype = np.dtype(dtype or self.dtype)
        values = np.array([self.uniform(low, high) for _ in range(math.prod(shape))]).reshape(shape)
        if dtype.kind == "b":
            return np.asarray(values > (low + high) / 2)
        return np.asarray(values if dtype.kind == "f" else np.rint(abs(values) if dtype.kind == "u" else values), dtype)

    def wild(self, shape: Sequence[int], dtype: Any = None) -> Array:
        """A tensor that may hold ties, infinities, NaN or the ends of its integer type."""
        x = self.tensor(shape, dtype=dtype)
        if x.dtype.kind != "b" and self.chance(0.4):
            ends = CORNERS if x.dtype.kind == "f" else [np.iinfo(x.dtype).min + 1, np.iinfo(x.dtype).max, 100]
            corners = self.sample(ends, 3)
            for index in range(x.size):
                if self.chance():
                    x.flat[index] = self.choice(corners)
        return x

    def indices(self, shape: Sequence[int], length: int) -> Array:
        return self.tensor(shape, -length if self.opset >= 11 else 0, max(length - 1, 0), np.int64)

    def broadcastable(self, shape: list[int]) -> list[int]:
        return [size if self.chance(0.7) else 1 for size in shape[self.randint(0, len(shape)) :]]

    def node(self, *inputs: Array | None, outputs: int = 1, **parameters: Any) -> Case:
        """Each parameter becomes the attribute or the input of its name, if the operator has one at this opset."""
        case, formals = Case(list(inputs), outputs=outputs), [formal.name for formal in self.schema.inputs]
        for name, value in parameters.items():
            if value is not None and name in self.schema.attributes:
                case.attributes[name] = value.tolist() if isinstance(value, np.ndarray) else value
            elif value is not None and name in formals:
                case.inputs += [None] * (formals.index(name) + 1 - len(case.inputs))
                case.inputs[formals.index(name)] = value if isinstance(value, np.ndarray) else ints(value)
        while case.inputs and case.inputs[-1] is None:
            case.inputs.pop()
        return case


Recipe = Callable[[Draw], Case]
RECIPES: dict[str, Recipe] = {}


def recipe(operators: str) -> Callable[[Recipe], Recipe]:
    def register(make: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(operators.split(), make))
        return make

    return register


@recipe("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu NonZero Size Dropout""")
def unary(d: Draw) -> Case:
    numbers = {name: d.pick(None, 0.25, 2.0, -0.5) for name in ("alpha", "beta", "gamma", "lambd", "bias")}
    flags = {"detect_negative": d.flag(), "detect_positive": d.flag(), "approximate": d.maybe("tanh")}
    return d.node(d.wild(d.shape()), outputs=d.randint(1, 2) if d.op == "Dropout" else 1, **numbers, **flags)


@recipe("""Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean
    Min Mod Mul Or Pow PRelu Sub Sum Xor""")
def binary(d: Draw) -> Case:
    shape = d.shape()
    count = d.randint(1, 3) if d.schema.max_input > 2 else 2
    other = d.pick(None, "float32", "int64") if d.op == "Pow" else None
    operands = [d.wild(shape), *(d.wild(d.broadcastable(shape), other) for _ in range(count - 1))]
    if d.op in ("Div", "Mod") and d.dtype.kind != "f":
        operands[1][operands[1] == 0] = 2  # ONNX Runtime would die of it.
    return d.node(*operands, fmod=d.flag(), direction=d.pick("LEFT", "RIGHT"))


@recipe("Clip")
def clip(d: Draw) -> Case:
    return d.node(d.wild(d.shape()), min=d.maybe(d.wild([])), max=d.maybe(d.wild([])))


@recipe("Where")
def where(d: Draw) -> Case:
    shape, dtype = d.shape(), dtype_of(d.choice(TYPES))
    return d.node(d.tensor(d.broadcastable(shape)), d.wild(shape, dtype), d.wild(d.broadcastable(shape), dtype))


@recipe("Cast CastLike BitCast EyeLike")
def cast(d: Draw) -> Case:
    target = dtype_of(d.choice(TYPES))
    to = onnx.helper.np_dtype_to_tensor_dtype(target)
    x = d.wild(d.shape(2, 2))
    return d.node(x, to=to, target_type=np.zeros(1, target), dtype=d.maybe(to), k=d.maybe(d.randint(-4, 4)))


@recipe("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare""")
def reduction(d: Draw) -> Case:
    x = d.wild(d.shape())
    if d.op == "ReduceLogSumExp" and x.dtype.kind == "u":
        x = x.astype(np.int32)  # ONNX Runtime has the unsigned types at opset 18 alone.
    axes = d.pick(None, [], d.axes(x.ndim), d.axes(x.ndim))
    return d.node(x, axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@recipe("ArgMax ArgMin CumProd CumSum Flatten Hardmax LogSoftmax LpNormalization Softmax TopK Unique Compress")
def along_axis(d: Draw) -> Case:
    x, k = d.wild(d.shape(1)), d.randint(0, 2)
    flags = {name: d.flag() for name in ("keepdims", "select_last_index", "exclusive", "reverse", "largest", "sorted")}
    condition = d.tensor(d.some(1, 0, 5), dtype=bool)
    axis = d.maybe(d.axis(x.ndim), 0.8)
    return d.node(
        x, outputs=d.schema.max_output, axis=axis, p=d.pick(None, 1), k=k, K=[k], condition=condition, **flags
    )


@recipe("Shape Transpose Squeeze Unsqueeze Tile Expand Trilu")
def views(d: Draw) -> Case:
    x = d.wild(d.shape(0, 4))
    return d.node(
        x,
        start=d.maybe(d.randint(-5, 5)),
        end=d.maybe(d.randint(-5, 5)),
        perm=d.maybe(d.sample(range(x.ndim), x.ndim)),
        axes=d.pick(None, [], [d.axis(x.ndim)], d.axes(x.ndim + 1)),
        repeats=d.some(x.ndim, 0, 2),
        shape=d.some(d.randint(0, 1), 0, 2) + [d.pick(1, size, 3) for size in x.shape],
        upper=d.flag(),
        k=d.maybe(d.randint(-5, 5)),
    )


@recipe("Reshape")
def reshape(d: Draw) -> Case:
    x = d.wild(d.shape())
    target = [d.pick(size, size, 0, -1) for size in (x.shape if d.chance() else x.shape[::-1])]
    return d.node(x, shape=target + d.pick([], [1], [-1]), allowzero=d.flag())


@recipe("Concat")
def concat(d: Draw) -> Case:
    shape = d.shape(1)
    axis, parts = d.axis(len(shape)), []
    for shape[axis] in d.some(d.randint(1, 3), 0, 3):
        parts.append(d.wild(shape))
    return d.node(*parts, axis=axis)


@recipe("Split")
def split(d: Draw) -> Case:
    shape, sizes = d.shape(1), d.some(d.randint(1, 4), 0, 3)
    axis, is_even = d.axis(len(shape)), d.chance()
    shape[axis] = sum(sizes)
    parts = {"num_outputs": len(sizes)} if is_even else {"split": sizes}
    return d.node(d.wild(shape), outputs=len(sizes), axis=axis, **parts)


@recipe("Slice")
def slices(d: Draw) -> Case:
    x = d.wild(d.shape(1))
    axes = d.axes(x.ndim)
    ends = [INT32_MAX, INT64_MAX, -INT32_MAX, -INT64_MAX - 1]
    first, last = ([d.choice(ends) if d.chance(0.25) else d.randint(-6, 6) for _ in axes] for _ in range(2))
    steps = [d.pick(1, -1, -1, 2, -2, 7) for _ in axes]
    return d.node(x, starts=first, ends=last, axes=d.maybe(axes, 0.8), steps=d.maybe(steps, 0.8))


@recipe("Pad CenterCropPad")
def pad(d: Draw) -> Case:
    x, fill = d.wild(d.shape(1)), d.maybe(d.tensor([]))
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    count, mode = len(axes) if axes else x.ndim, d.pick(None, "reflect", "edge", "wrap" if d.opset >= 19 else None)
    # ONNX Runtime gives uninitialized memory where it should wrap more than once.
    pads = d.some(2 * count, 0, 1) if mode == "wrap" else d.some(2 * count, d.pick(0, -1), 3)
    return d.node(x, pads=pads, shape=d.some(count, 1, 6), axes=axes, mode=mode, value=fill, constant_value=fill)


@recipe("DepthToSpace SpaceToDepth")
def blocks(d: Draw) -> Case:
    size = d.randint(1, 3)
    shape = [1, 2 * size * size, 2, 1] if d.op == "DepthToSpace" else [1, 2, 2 * size, size]
    return d.node(d.tensor(shape), blocksize=size, mode=d.pick(None, "CRD", "DCR"))


@recipe("ReverseSequence")
def reverse_sequence(d: Draw) -> Case:
    x, batch = d.tensor(d.shape(2)), d.randint(0, 1)
    # ONNX Runtime gives uninitialized memory for a length of 0.
    return d.node(x, ints(d.some(x.shape[batch], 1, max(x.shape[1 - batch], 1))), batch_axis=batch, time_axis=1 - batch)


@recipe("Gather GatherElements Scatter ScatterElements")
def gather(d: Draw) -> Case:
    x = d.wild(d.shape(1))
    axis = d.axis(x.ndim)
    shape = d.shape(0, 2) if d.op == "Gather" else [d.randint(min(size, 1), size) for size in x.shape]
    reduction = d.pick(None, "add", "mul", *(["max", "min"] if d.opset >= 18 else []))
    return d.node(x, d.indices(shape, x.shape[axis]), axis=axis, updates=d.wild(shape), reduction=reduction)


@recipe("GatherND ScatterND")
def gather_nd(d: Draw) -> Case:
    x = d.wild(d.some(d.randint(1, 4), 1, 3))
    batch = d.randint(0, x.ndim - 1) if "batch_dims" in d.schema.attributes else 0
    depth, rows = d.randint(1, x.ndim - batch), [*x.shape[:batch], *d.shape(0, 2)]
    indices = np.stack([d.indices(rows, size) for size in x.shape[batch : batch + depth]], -1)
    reduction = d.pick(None, "add", "mul", *(["max", "min"] if d.opset >= 18 else []))
    return d.node(x, indices, batch_dims=batch, updates=d.wild([*rows, *x.shape[depth:]]), reduction=reduction)


@recipe("TensorScatter")
def tensor_scatter(d: Draw) -> Case:
    cache, update, starts = d.tensor([2, 4, 2]), d.tensor([2, d.randint(1, 3), 2]), d.maybe(ints(d.some(2, 0, 5)))
    return d.node(cache, update, starts, mode=d.pick(None, "circular"), axis=d.pick(None, 1))


@recipe("OneHot")
def one_hot(d: Draw) -> Case:
    indices, depth = d.tensor(d.shape(), -5, 5), d.tensor(d.pick([], [1]), 1, 4, d.pick(None, "int64", "float32"))
    return d.node(indices, depth, d.tensor([2], dtype=d.pick("float32", "int64")), axis=d.maybe(d.axis(indices.ndim)))


@recipe("Range")
def ranges(d: Draw) -> Case:
    step = d.pick(0.1, 0.3, -0.7, 1, 2, -3) if d.dtype.kind == "f" else d.pick(1, 2, -3)
    start = d.pick(0, 1, -2, 1000)
    limit = start + step * d.pick(-1, 0, 3, 7, 10, 4.5, 3000)
    return d.node(*(np.array(value).astype(d.dtype) for value in (start, limit, step)))


@recipe("ConstantOfShape")
def constant_of_shape(d: Draw) -> Case:
    return d.node(ints(d.shape()), value=d.maybe(onnx.numpy_helper.from_array(d.wild([1], dtype_of(d.choice(TYPES))))))
