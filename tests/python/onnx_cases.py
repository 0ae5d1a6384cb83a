"""One or more uses of each ONNX op that we support. A list of integers is an int64 tensor."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from onnx import TensorProto

rng = np.random.default_rng(21)
CASES = []


@dataclass
class Case:
    op: str
    inputs: list
    outputs: int
    opset: int
    attributes: dict

    @property
    def by_the_standard(self):
        """Whether ONNX Runtime lacks it."""
        return self.opset > 24 or self.op in ("GlobalLpPool",) or self.attributes.get("layout")


def case(op, *inputs, outputs=1, opset=22, **attributes):
    arrays = [x if x is None or isinstance(x, np.ndarray) else tensor(x) for x in inputs]
    CASES.append(Case(op, arrays, outputs, opset, attributes))


def tensor(x):
    is_plain_float = not isinstance(x, np.generic) and np.asarray(x).dtype == np.float64
    return np.asarray(x, np.float32 if is_plain_float else None)


def f(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def between(low, high, *shape, dtype=np.float32):
    return rng.uniform(low, high, shape).astype(dtype)


def whole(low, high, *shape, dtype=np.int64):
    return rng.integers(low, high, shape).astype(dtype)


def flags(*shape):
    return whole(0, 2, *shape, dtype=bool)


def elementwise():
    unary = "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor HardSwish Identity Mish Neg Reciprocal Relu"
    unary += " Round Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh Gelu Selu Elu Celu LeakyRelu"
    for op in f"{unary} HardSigmoid ThresholdedRelu Shrink Dropout".split():
        case(op, 2 * f(3, 5))
    for op in ["Acos", "Asin", "Atanh", "Log", "Sqrt"]:
        case(op, between(0.1, 0.9, 7))
    case("Acosh", between(1, 9, 7))
    for op in "Expm1", "Log1p", "Swish":
        case(op, between(-0.9, 2, 7), opset=29)
    for op in ["Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "ThresholdedRelu"]:
        case(op, 2 * f(9), alpha=0.3)
    case("Shrink", f(9), bias=0.2, lambd=0.7)
    case("Gelu", f(9), approximate="tanh")
    case("GeGLU", f(9), f(9), opset=29)
    case("SwiGLU", f(9), f(9), alpha=1.7, opset=29)
    case("Dropout", f(9), 0.5, False, outputs=2)
    for op in [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
        "Equal",
        "Max",
        "Min",
    ]:
        case(op, f(2, 1, 5), f(3, 1))
        case(op, whole(-9, 9, 4, 6), [-4, -3, -1, 1, 2, 5])
    for op in "Sum", "Mean", "Max":
        case(op, f(2, 5), f(5), f(2, 1))
    for op in "And", "Or", "Xor":
        case(op, flags(3, 4), flags(4))
    for op in "BitwiseAnd", "BitwiseOr", "BitwiseXor":
        case(op, whole(-99, 99, 8), whole(-99, 99, 8))
    case("Not", flags(5))
    case("BitwiseNot", whole(0, 256, 8, dtype=np.uint8))
    for direction in "LEFT", "RIGHT":
        case("BitShift", *whole(0, 8, 2, 9, dtype=np.uint8), direction=direction)
    case("Mod", whole(-9, 9, 4, 4), [-4, -3, 2, 5])
    case("Mod", 9 * f(4, 2), [-2.5, 1.5], fmod=1)
    for exponent in 2.0, 3.0, 0.5, [2, 3], [[2.0]]:
        case("Pow", between(0.1, 3, 2), exponent)
    case("Pow", [[2], [1], [-1], [-3]], [-3, -2, 0, 3])
    case("Pow", [2, 3, 4], [0.5, 2.0, 1.5])
    case("PRelu", f(2, 3, 4), f(3, 1))
    case("Where", flags(3, 4), f(4), f(3, 1))
    case("Clip", f(9), -0.5, 0.5)
    case("Clip", f(9), None, 0.5)
    case("Clip", f(9), min=-0.5, opset=10)
    odd = [0.0, np.inf, -np.inf, np.nan]
    case("IsNaN", odd)
    case("IsInf", odd, detect_negative=0)
    for to in TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.DOUBLE:
        case("Cast", [-2.7, 0.0, 0.3, 9.5], to=to)
    case("CastLike", f(4), [1])
    case("BitCast", f(4), to=TensorProto.INT32, opset=26)
    case("BitCast", [-1, 5], to=TensorProto.UINT64, opset=26)


def shapes():
    x = f(2, 3, 4)
    case("Constant", value=f(3, 9))
    case("Constant", value_ints=[1, 2])
    case("Constant", value_float=0.1)
    case("ConstantOfShape", [2, 0, 3])
    case("ConstantOfShape", [20, 30], value=np.array([7]))
    case("EyeLike", f(3, 4), k=1, dtype=TensorProto.INT64)
    case("Range", 10, 3, -2)
    case("Range", 0.5, 3.0, 0.75)
    case("OneHot", [[0, -1], [7, 2]], 4, [2.0, 5.0], axis=1)
    case("Shape", x)
    case("Shape", x, start=-2, end=99)
    case("Size", x)
    case("Reshape", x, [0, -1, 2])
    case("Reshape", f(0, 3), [3, 0], allowzero=1)
    for axis in 0, 2, 3, -1:
        case("Flatten", x, axis=axis)
    case("Squeeze", f(1, 3, 1))
    case("Squeeze", f(1, 3, 1), [-1])
    case("Squeeze", f(1, 3, 1), axes=[0], opset=11)
    case("Unsqueeze", x, [-1, 1])
    case("Transpose", x)
    case("Transpose", x, perm=[1, 2, 0])
    case("Expand", f(3, 1), [2, 1, 4])
    case("Tile", x, [1, 2, 3])
    case("Concat", x, f(2, 0, 4), f(2, 1, 4), axis=-2)
    case("Split", f(7, 2), outputs=3, num_outputs=3)
    case("Split", x, [1, 0, 3], outputs=3, axis=2)
    case("Split", x, outputs=2, split=[1, 2], axis=1, opset=11)
    case("Slice", x, [1, -1], [2**63 - 1, -(2**63)], [0, 2], [1, -2])
    case("Slice", x, [-100, -1], [-200, 2**63 - 1], [0, 2], [-1, -1])
    case("Slice", x, starts=[1], ends=[9], axes=[1], opset=9)
    for mode in "constant", "reflect", "edge", "wrap":
        case("Pad", x, [1, 0, 2, 0, 2, 1], mode=mode)
    case("Pad", x, [-1, 2, 1, -2], 9.0, [1, -1])
    case("Pad", f(3), [-4, 2], 9.0)
    case("CenterCropPad", f(6, 3, 2), [3, 6], axes=[0, 1])
    for mode in "DCR", "CRD":
        case("DepthToSpace", f(1, 18, 2, 3), blocksize=3, mode=mode)
        case("SpaceToDepth", f(1, 2, 4, 6), blocksize=2, mode=mode, opset=28)
    case("Trilu", x, -1)
    case("Trilu", x, upper=0)


def indexing():
    x = f(3, 4, 5)
    case("Gather", x, -1, axis=1)
    case("Gather", x, [[0, -2], [1, 1]], axis=-1)
    case("GatherElements", x, whole(-4, 4, 2, 6, 3), axis=1)
    case("GatherND", x, whole(-3, 3, 2, 2))
    case("GatherND", x, whole(-4, 4, 3, 2, 1), batch_dims=1)
    case("Scatter", x, [[[0, 3]]], f(1, 1, 2), axis=2, opset=10)
    case("ScatterElements", x, [[[0, -1]], [[2, 1]]], f(2, 1, 2), axis=2)
    case("ScatterND", x, [[0, 1], [2, -1]], f(2, 5))
    for reduction in "add", "mul", "max", "min", "mean":
        opset = 29 if reduction == "mean" else 22
        case("ScatterND", x, [[1], [0], [1]], f(3, 4, 5), reduction=reduction, opset=opset)
    case("TensorScatter", x, f(3, 2, 5), [0, 3, 1], mode="circular", opset=29)
    case("NonZero", flags(3, 4))
    case("Compress", x, flags(3), axis=1)
    case("Compress", x, flags(20))
    case("ReverseSequence", x, [1, 3, 2, 3])
    for is_sorted in 0, 1:
        case("Unique", whole(0, 5, 3, 4), outputs=4, sorted=is_sorted)
        case("Unique", whole(0, 2, 3, 12), outputs=4, sorted=is_sorted, axis=1)
    grams = {"pool_int64s": [0, 1, 2, 0, 1, 2, 2], "ngram_counts": [0, 3]}
    grams |= {"ngram_indexes": [0, 1, 2, 3, 4], "weights": [1.0, 2.0, 3.0, 4.0, 5.0]}
    for mode in "TF", "IDF", "TFIDF":
        lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2}
        case("TfIdfVectorizer", whole(0, 4, 2, 12), mode=mode, **lengths, **grams)


def reductions():
    x = f(3, 4, 5)
    for kind in [
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "Max",
        "Mean",
        "Min",
        "Prod",
        "Sum",
        "SumSquare",
    ]:
        case(f"Reduce{kind}", abs(x), [0, -1], keepdims=0)
        case(f"Reduce{kind}", abs(x[:1, :2]), opset=11)
    for kind in "Max", "Min", "Sum", "Mean":
        case(f"Reduce{kind}", whole(-9, 9, 3, 4, dtype=np.int32), [1])
    case("ReduceMax", f(2, 0), [1])
    case("ReduceSum", x, noop_with_empty_axes=1)
    for op, last in product(("ArgMax", "ArgMin"), (0, 1)):
        case(op, whole(0, 3, 4, 6, dtype=np.int32), axis=1, keepdims=last, select_last_index=last)
    case("TopK", x, [2], outputs=2)
    case("TopK", x, [3], outputs=2, axis=1, largest=0)
    for exclusive, reverse in product((0, 1), (0, 1)):
        case("CumSum", x, 1, exclusive=exclusive, reverse=reverse)
    case("CumProd", x, -1, exclusive=1, opset=26)
    case("LogCumSumExp", 50 * x, axis=2, opset=29)
    for op, opset in product(("Softmax", "LogSoftmax", "Hardmax"), (11, 13)):
        case(op, x, axis=1, opset=opset)
    for reduction in "none", "sum", "mean":
        given = x, whole(0, 4, 3, 5), between(1, 2, 4)
        case("NegativeLogLikelihoodLoss", *given, reduction=reduction, ignore_index=2)
        case("SoftmaxCrossEntropyLoss", *given[:2], outputs=2, reduction=reduction)


def networks():
    x = f(2, 6, 4, 3)
    case("MatMul", x, f(3, 5))
    case("MatMul", f(3), f(2, 3, 5))
    case("Gemm", f(4, 3), f(5, 4), f(5), transA=1, transB=1, alpha=0.5, beta=2.0)
    case("Gemm", f(3, 4), f(4, 5))
    case("Einsum", f(2, 3, 4), f(2, 4, 5), equation="...ij, ...jk -> ...ki")
    case("Det", f(2, 3, 3))
    case("GroupedMatMul", f(5, 3), f(4, 3, 2), whole(0, 3, 5, 2), f(4, 2), opset=29)
    statistics = f(6), f(6), f(6), between(0.5, 2, 6)
    case("BatchNormalization", x, *statistics, epsilon=0.01)
    case("BatchNormalization", x, *statistics, outputs=3, training_mode=1)
    case("InstanceNormalization", x, f(6), f(6))
    case("GroupNormalization", x, f(6), f(6), num_groups=3)
    case("LayerNormalization", x, f(4, 3), f(4, 3), outputs=3, axis=2)
    case("RMSNormalization", x, f(3), opset=23)
    case("MeanVarianceNormalization", x)
    case("LpNormalization", x, p=1, axis=1)
    case("LRN", 9 * x, size=3, alpha=0.01)


def windows():
    x = f(2, 4, 7, 8)
    uneven = {"strides": [2, 3], "pads": [1, 0, 2, 1]}
    geometries = [{}, uneven, {"dilations": [2, 1], **uneven}]
    geometries += [
        {"auto_pad": x, "strides": [2, 3]} for x in ("SAME_UPPER", "SAME_LOWER", "VALID")
    ]
    for geometry in geometries:
        case("Conv", x, f(6, 2, 3, 3), f(6), group=2, **geometry)
        case("ConvTranspose", x, f(4, 3, 3, 4), f(6), group=2, **geometry)
        case("MaxPool", x, kernel_shape=[3, 3], outputs=2, **geometry)
        case("LpPool", x, kernel_shape=[3, 3], p=3, **geometry)
        case("AveragePool", x, kernel_shape=[3, 3], **geometry)
    case("Conv", f(1, 2, 9), f(3, 2, 4))
    case("Conv", f(1, 2, 4, 4, 4), f(3, 2, 2, 2, 2))
    case("ConvTranspose", x, f(4, 1, 3, 3), strides=[2, 2], output_padding=[1, 0])
    case("ConvTranspose", x, f(4, 1, 3, 3), strides=[2, 2], output_shape=[14, 18])
    case("MaxPool", x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, outputs=2, storage_order=1)
    case("AveragePool", x, kernel_shape=[3, 3], count_include_pad=1, ceil_mode=1, **uneven)
    for op in "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool":
        case(op, x)
    case("MaxUnpool", f(1, 1, 2, 2), [[[[5, 7], [13, 15]]]], kernel_shape=[2, 2], strides=[2, 2])
    case("Col2Im", f(2, 12, 12), [7, 8], [3, 2], **uneven)
    case("CausalConvWithState", f(2, 3, 5), f(3, 1, 3), f(3), f(2, 3, 2), outputs=2, opset=29)


def sampling():
    x = f(2, 3, 5, 6)
    modes = "nearest", "linear", "cubic"
    coordinates = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    for mode, rule in product(modes, coordinates.split()):
        given = {"mode": mode, "coordinate_transformation_mode": rule}
        case("Resize", x, None, [1.0, 1.0, 1.7, 0.55], **given)
        case("Resize", x, None, None, [2, 3, 1, 11], **given)
    for rounding in "round_prefer_ceil", "floor", "ceil":
        case("Resize", x, None, [1.0, 1.0, 2.0, 0.5], nearest_mode=rounding)
    for scale, rule in product([0.2, 1 / 3, 0.6, 1.3], coordinates.split()):
        rounding = "floor" if rule == "asymmetric" else "round_prefer_floor"
        given = {"coordinate_transformation_mode": rule, "nearest_mode": rounding}
        case("Resize", f(1, 1, 30), None, [1.0, 1.0, scale], **given)
    case("Resize", x, None, None, [2, 3], axes=[2, 3], mode="linear", antialias=1)
    case("Resize", x, None, None, [9, 9], axes=[2, 3], keep_aspect_ratio_policy="not_larger")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    case("Resize", x, [0, 0, 0.2, 0.1, 1, 1, 1.3, 0.8], None, [2, 3, 4, 3], mode="linear", **crop)
    case("Upsample", x, [1.0, 1.0, 2.0, 3.0], opset=9)
    for mode, padding, aligned in product(modes, ("zeros", "border", "reflection"), (0, 1)):
        given = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        case("GridSample", x, 1.5 * f(2, 3, 4, 2), **given)
    case("GridSample", f(1, 2, 3, 4, 5), f(1, 2, 2, 2, 3))
    case("AffineGrid", f(2, 2, 3), [2, 1, 3, 4])
    case("AffineGrid", f(1, 3, 4), [1, 1, 2, 3, 4], align_corners=1)
    deformed = f(2, 4, 5, 5), f(6, 2, 2, 2), f(2, 16, 4, 4), f(6), f(2, 8, 4, 4)
    case("DeformConv", *deformed, group=2, offset_group=2)
    regions = [[0.5, 0.2, 5.1, 4.0], [-2.0, 1.0, 2.2, 1.4], [3.0, 3.0, 9.0, 9.0]]
    for mode, ratio, rule in product(("avg", "max"), (0, 2), ("half_pixel", "output_half_pixel")):
        given = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": rule}
        case("RoiAlign", x, regions, [0, 1, 1], output_height=2, output_width=3, opset=16, **given)
    case("MaxRoiPool", x, [[1, 0.0, 1, 4, 4], [0, 2, 2, 9, 9]], pooled_shape=[2, 2], opset=21)
    for centred in 0, 1:
        boxes = between(1, 4, 2, 30, 4), f(2, 3, 30)
        case("NonMaxSuppression", *boxes, [5], [0.2], [0.1], center_point_box=centred)


def sequences():
    x = f(4, 3, 2)
    for op, gates, states in ("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2):
        for direction in "forward", "reverse", "bidirectional":
            d = 2 if direction == "bidirectional" else 1
            weights = f(d, gates * 5, 2), f(d, gates * 5, 5), f(d, gates * 10)
            given = {"hidden_size": 5, "direction": direction, "outputs": 1 + states}
            start = [f(d, 3, 5)] * states + [f(d, 15)] * (states - 1)
            case(op, x, *weights[:2], **given)
            case(op, x, *weights, np.array([4, 0, 2], np.int32), *start, clip=2.0, **given)
        case(op, x, *(w[:1] for w in weights), hidden_size=5, layout=1, outputs=2)
    others = {"activations": ["HardSigmoid", "Softsign"], "activation_alpha": [0.3]}
    others |= {"activation_beta": [0.4], "linear_before_reset": 1}
    case("GRU", x, f(1, 15, 2), f(1, 15, 5), f(1, 30), hidden_size=5, **others)
    case("LSTM", x, f(1, 20, 2), f(1, 20, 5), hidden_size=5, input_forget=1)

    heads = f(2, 4, 3, 8), f(2, 2, 5, 8), f(2, 2, 5, 6)
    case("Attention", *heads, is_causal=1, opset=25)
    case("Attention", *heads, flags(3, 5), scale=0.3, opset=25)
    case("Attention", *heads, None, None, None, [4, 2], is_causal=1, left_window_size=1, opset=25)
    past = f(2, 4, 3, 7), f(2, 2, 2, 8), f(2, 2, 2, 6)
    case("Attention", *heads, *past, outputs=4, softcap=2.0, qk_matmul_output_mode=3, opset=25)
    case("Attention", f(2, 3, 8), f(2, 5, 4), f(2, 5, 4), q_num_heads=4, kv_num_heads=2, opset=25)
    for interleaved in 0, 1:
        given = heads[0], f(9, 2), f(9, 2), whole(0, 9, 2, 3)
        case("RotaryEmbedding", *given, rotary_embedding_dim=4, interleaved=interleaved, opset=23)
    given = f(2, 3, 8), f(2, 3, 4), f(2, 3, 6), f(2, 2, 2, 3), -abs(f(2, 3, 2)), f(2, 3, 1)
    case("LinearAttention", *given, q_num_heads=4, kv_num_heads=2, outputs=3, opset=29)


def quantization():
    u8, i8 = np.uint8, np.int8
    x = f(2, 3, 4)
    case("QuantizeLinear", x, 0.01, u8(120))
    case("QuantizeLinear", x, between(0.01, 0.1, 3), whole(-9, 9, 3, dtype=i8))
    blocks = between(0.01, 0.1, 2, 3, 2), whole(-9, 9, 2, 3, 2, dtype=i8)
    case("QuantizeLinear", x, *blocks, axis=2, block_size=2)
    case("DequantizeLinear", whole(-99, 99, 2, 3, 4, dtype=i8), *blocks, axis=2, block_size=2)
    case("DequantizeLinear", whole(0, 256, 5, dtype=u8), 0.5, u8(100))
    case("DynamicQuantizeLinear", x, outputs=3)
    case("DynamicQuantizeLinear", 0 * x, outputs=3)
    a, b = whole(0, 256, 2, 5, 40, dtype=u8), whole(0, 256, 40, 6, dtype=u8)
    case("MatMulInteger", a, b)
    case("MatMulInteger", a, b, u8(100), whole(0, 256, 6, dtype=u8))
    case("QLinearMatMul", a, 0.02, u8(100), b, 0.03, u8(140), 0.7, u8(128))
    images = whole(0, 256, 1, 40, 4, 4, dtype=u8)
    for side in 1, 3:
        filters = whole(0, 256, 3, 40, side, side, dtype=u8)
        case("ConvInteger", images, filters, u8(9), u8(3), pads=[1] * 4)
        quantized = images, 0.02, u8(120), filters, between(0.01, 0.03, 3), np.full(3, 128, u8)
        case("QLinearConv", *quantized, 0.9, u8(100), whole(-999, 999, 3, dtype=np.int32))
    case("Pack", whole(0, 8, 2, 11, dtype=u8), bits=3, opset=29)
    case("Pack", whole(0, 3, 11, 2, dtype=u8), radix=3, group_size=5, axis=0, opset=29)
    case("Unpack", whole(0, 2**32, 2, 2, dtype=np.uint32), 11, bits=5, opset=29)


def signals():
    case("DFT", f(2, 6, 2), 8)
    case("DFT", f(2, 6, 3, 1), None, 1, onesided=1)
    case("DFT", f(2, 6, 2), inverse=1, opset=17)
    case("STFT", f(2, 30, 1), 4, f(8))
    for op, periodic in product(("Hann", "Hamming", "Blackman"), (0, 1)):
        case(f"{op}Window", 9, periodic=periodic)
    case("HammingWindow", 9, opset=29)
    case("MelWeightMatrix", 6, 64, 8000, 50.0, 3500.0)


FAMILIES = elementwise, shapes, indexing, reductions, networks, windows, sampling, sequences
for family in *FAMILIES, quantization, signals:
    family()
