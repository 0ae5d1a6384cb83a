"""Results that fit their dtype, from elements whose sums, squares or products do not."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from compare import assert_close, assert_same, widen
from remote import DTYPES, Graph, RefusedError

pytestmark = pytest.mark.filterwarnings("ignore")
FLOATS, INEXACT = DTYPES[9:13], DTYPES[9:]
# The middle axis is reduced: rows, rows of several chunks, and narrow and wide columns.
SHAPES = [(40, 3, 1), (21, 203, 1), (2, 17_001, 1), (2, 4101, 3), (1, 131, 257)]


@pytest.fixture
def rng():
    return np.random.default_rng(15)


def cases(remote, dtypes):
    """The emulator compiles every kernel, so it gets one row kernel and one case in chunks."""
    if remote.sampled:
        return [(DTYPES[11], SHAPES[1]), (DTYPES[12], SHAPES[1]), (DTYPES[12], SHAPES[3])]
    if remote.target not in ("cpu", "gpu"):  # Other instruction sets get a sample.
        dtypes = [DTYPES[11]]
    return [(dtype, shape) for dtype in dtypes for shape in SHAPES]


def draw(rng, dtype, shape):
    parts = rng.uniform(-1, 1, (2, *shape)).astype(np.longdouble)
    return parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]


def rounded(x, dtype):
    return (x if dtype.kind == "c" else x.astype(float)).astype(dtype)


def lines_of_every_size(rng, dtype, shape):
    """Each line is near the top, the bottom or anywhere between, and many are far from 0."""
    info = ml_dtypes.finfo(dtype)
    each = (shape[0], 1, shape[2])
    least, most = info.minexp - info.nmant + 2, info.maxexp
    exponent = rng.choice([least, info.minexp, 0, most, *rng.integers(least, most, 4)], each)
    spread = rng.choice([1, 1, 0, 2.0**-5, 2.0**-9, 2.0 ** (2 - info.nmant)], each)
    x = draw(rng, dtype, shape) * spread + draw(rng, dtype, each) * (1 - spread)
    return rounded(x * 0.99 * np.longdouble(2) ** exponent, dtype)


def deviations(x):
    near = widen(x) - widen(x[:, :1])  # Exact wherever the mean's own rounding would show.
    return near - near.mean(1, keepdims=True)


def mean_square(x):
    return np.mean(abs(x) ** 2, 1, keepdims=True)


def along(remote, op, x, **attributes):
    return remote.one(op, x, axis=1, keepdims=True, **attributes)


def test_the_reported_cases(remote):
    def check(op, values, want, dtype="f", **attributes):
        got = remote.one(op, np.array(values, dtype), **attributes)
        np.testing.assert_allclose(got, want, 3e-7 if dtype == "f" else 1e-13, err_msg=op)

    check("layer_norm", [54321.1] * 1000, 0)
    check("layer_norm", [3000001, 3000002, 3000004], np.array([-4, -1, 5]) / (14 + 9e-5) ** 0.5)
    check("layer_norm", [2 * 2.0**66, -(2.0**66), 2.0**65], [1.5**0.5, -(1.5**0.5), 0])
    check("std", [2.37] * 1777, 0)
    check("std", [2.37] * 1777, 0, "d")
    check("vector_norm", [3e19, 4e19], 5e19)
    check("vector_norm", [3e170, 4e170], 5e170, "d")
    check("vector_norm", [3e-24, 4e-24], 5e-24)
    check("vector_norm", [250, 120, 30], 250, ord=20)
    check("prod", [1e-300, *[1] * 61, 1e200, 1e200], 1e100, "d")
    check("logsumexp", [0, -45], math.exp(-45), "d")
    check("log_softmax", [20, 1], [-math.exp(-19), -19])
    growth = remote.one("cumulative_prod", np.repeat([0.85, 1.2], 4096))[-1]
    assert growth == pytest.approx(float((Fraction(0.85) * Fraction(1.2)) ** 4096), rel=1e-12)


def test_sums(remote, rng):
    for dtype, shape in cases(remote, INEXACT)[-1 if remote.sampled else 0 :]:
        x = lines_of_every_size(rng, dtype, shape)
        # All but one element cancel, so the sum fits although its first half may not.
        half = shape[1] // 2
        x[:, half : 2 * half] = -x[:, :half]
        size = abs(widen(x)).max(1, keepdims=True)
        got, want = along(remote, "sum", x), widen(x).sum(1, keepdims=True)
        assert np.isfinite(widen(got)).all()
        assert_close(got, want, 16 * shape[1], size)
    assert remote.one("sum", np.float32([3e38, 3e38, -3e38])) == np.float32(3e38)
    assert_same(remote.one("sum", np.array([np.inf + 1e-305j, 1])), np.inf + 1e-305j)


def test_means_and_spreads(remote, rng):
    for dtype, shape in cases(remote, INEXACT):
        x = lines_of_every_size(rng, dtype, shape)
        ulps = 16 if ml_dtypes.finfo(dtype).bits == 64 else 0.51
        size = abs(widen(x)).mean(1, keepdims=True)
        assert_close(along(remote, "mean", x), widen(x).mean(1, keepdims=True), ulps, size)
        variance = mean_square(deviations(x))
        assert_close(along(remote, "std", x), np.sqrt(variance), ulps)
        if not remote.sampled:
            assert_close(along(remote, "var", x), variance, 2 * ulps)


def test_normalizations(remote, rng):
    for dtype, shape in cases(remote, FLOATS):
        x = lines_of_every_size(rng, dtype, shape)
        ulps = 16 if dtype == np.float64 else 0.51
        for eps in 0.0, 1e-5:
            for op, y in [("layer_norm", deviations(x)), ("rms_norm", widen(x))]:
                if remote.sampled and op == "rms_norm":
                    continue
                want = y / np.sqrt(mean_square(y) + eps)
                floor = abs(want).max(1, keepdims=True) if op == "layer_norm" else 0
                assert_close(remote.one(op, x, axis=1, eps=eps), want, ulps, floor)


@pytest.mark.parametrize("order", [2, 1, 3, 20, 0.5, -1, -7.5])
def test_norms(remote, rng, order):
    if remote.sampled and order not in (2, 20):
        pytest.skip("the other orders have the same kernels")
    for dtype, shape in cases(remote, INEXACT)[: 1 if remote.sampled and order != 2 else None]:
        x = lines_of_every_size(rng, dtype, shape)
        size = abs(widen(x))
        big = (size.max if order > 0 else size.min)(1, keepdims=True)
        sums = ((size / big) ** order).sum(1, keepdims=True)
        want = np.where(big == 0, 0, big * sums ** (1 / np.longdouble(order)))
        # The size of a complex subnormal is itself rounded.
        floor = float(ml_dtypes.finfo(dtype).smallest_normal) * shape[1] ** (1 / order)
        got = along(remote, "vector_norm", x, ord=order)
        assert_close(got, want, 16, floor * (dtype.kind == "c" and order != 2))


def test_a_line_ignores_the_care_that_its_neighbours_need(remote, rng):
    for dtype, shape in cases(remote, FLOATS[2:])[-1 if remote.sampled else 0 :]:
        x = rng.standard_normal(shape).astype(dtype)
        mixed = x.copy()
        mixed[-1, :, -1] = np.finfo(dtype).max
        for op in ["std"] if remote.sampled else ["mean", "std", "vector_norm", "layer_norm"]:
            alone, beside = (remote.one(op, y, axis=[1]).ravel() for y in (x, mixed))
            assert_same(beside[:1], alone[:1])


@pytest.mark.parametrize(
    "op", ["sum", "mean", "var", "vector_norm", "layer_norm", "rms_norm", "prod"]
)
def test_fused_with_a_map_they_have_the_same_bits(cpu, rng, op):
    for dtype, shape in ((dtype, shape) for dtype in FLOATS for shape in SHAPES):
        x = lines_of_every_size(rng, dtype, shape)
        graph = Graph()
        fused = graph.add(op, graph.add("negative", graph.strided(x)), axis=1)
        assert_same(cpu.run(graph, [fused])[0], cpu.one(op, -x, axis=1))


@pytest.mark.parametrize("shape", [*SHAPES, (5, 16_390, 1)], ids=str)
def test_a_sum_of_widened_floats_has_the_bits_of_its_ops(cpu, rng, shape):
    x = rng.standard_normal(shape, np.float32) * rng.choice(np.float32([1, 1e9]), shape)
    for op in "positive", "square":
        graph = Graph()
        terms = graph.add(op, graph.add("cast", graph.input(x), dtype=DTYPES[12]))
        (got,) = cpu.run(graph, [graph.add("sum", terms, axis=1)])
        assert_same(got, cpu.one("sum", getattr(np, op)(x.astype(float)), axis=1))


def test_products(remote, rng):
    for dtype, shape in cases(remote, INEXACT)[-1 if remote.sampled else 0 :]:
        info = ml_dtypes.finfo(dtype)
        # Shuffled factors that cancel, so that the running product leaves the range and returns.
        reach = min(info.maxexp - 3, 2500 // math.isqrt(shape[1]))
        half = rng.integers(-reach, reach, (shape[0], shape[1] // 2, shape[2]))
        exponents = rng.permuted(np.concatenate([half, -half, half[:, :1]], 1), axis=1)
        units = np.exp(draw(rng, dtype, shape) / 32) * rng.choice([-1, 1], shape)
        x = rounded(units * np.longdouble(2) ** exponents, dtype)
        want = widen(x).cumprod(1)
        ulps = 8 * shape[1] ** 0.5 if info.bits == 64 else 0.51
        assert_close(along(remote, "prod", x), want[:, -1:], ulps, abs(want[:, -1:]))
        assert_close(remote.one("cumulative_prod", x, axis=1), want, ulps, abs(want))


def test_a_product_of_many_rounds_and_subnormal_factors(cpu):
    x = np.repeat([5e-324, 2.0**537, 2.0**537], 100_000)
    assert cpu.one("prod", x) == cpu.one("cumulative_prod", x)[-1] == 1
    assert cpu.one("prod", x.reshape(300, 10, 100), axis=(0, 2)).tolist() == [1] * 10
    assert_same(cpu.one("prod", np.array([-(2.0**-537), 2.0**-537])), -5e-324)
    assert_same(cpu.one("prod", np.array([-1e-300, 1e-300, 1e-300])), -0.0)
    assert cpu.one("prod", np.array([1e-300, 1e-300, -np.inf])) == -np.inf


@pytest.mark.parametrize("shape", [(2, 20_001, 1), (1, 66_100, 16), (1, 600, 257)], ids=str)
def test_a_running_sum_never_moves_against_its_term(remote, rng, shape):
    """The second shape has so many chunks that their totals are cut into chunks too."""
    is_large = shape[1] > 2**16
    if is_large and remote.target not in ("cpu", "gpu"):
        pytest.skip("it adds nothing to the smaller shapes")
    for dtype in DTYPES[12:13] if remote.sampled or is_large else DTYPES[11:]:
        for signs in [1, 0, 0], [1, -1, 0, 0]:
            sizes = draw(rng, dtype, shape) * rng.choice([1, 1e-15], shape)
            parts = abs(rounded(sizes, dtype).view(ml_dtypes.finfo(dtype).dtype))
            parts *= rng.choice(signs, parts.shape)
            x = parts.view(dtype)
            got = remote.one("cumulative_sum", x, axis=1)
            steps = np.sign(np.diff(got.view(parts.dtype), axis=1))
            assert ((steps == 0) | (steps == np.sign(parts[:, 1:]))).all()
            assert_close(got, widen(x).cumsum(1), 64, abs(widen(x)).cumsum(1))


def test_a_running_sum_comes_back_from_overflow(remote):
    for dtype in DTYPES[12:13] if remote.sampled else INEXACT:
        info = ml_dtypes.finfo(dtype)
        for length in 2, 5000:
            terms = [float(info.smallest_subnormal), 0, *np.repeat([1, -1, -1, 1], length)]
            x = np.array(terms).astype(dtype)
            x[2:] *= dtype.type(2.0 ** (info.maxexp - 1))
            want = np.concatenate([widen(x[:2]).cumsum(), widen(x[2:]).cumsum()])
            floor = np.where(want == 0, float(info.smallest_normal) * 4, 0)
            assert_close(remote.one("cumulative_sum", x), want, 0.5, floor)


def test_small_terms_count_beside_the_largest(remote, rng):
    for dtype, shape in cases(remote, FLOATS)[-2 if remote.sampled else 0 :]:
        depth = -math.log(float(ml_dtypes.finfo(dtype).smallest_normal))
        x = -rng.uniform(0, depth * 0.9, (shape[0], 1, shape[2])) - rng.random(shape)
        x[:, shape[1] // 2] = 0
        x = x.astype(dtype)
        want = np.log1p(np.where(x == 0, 0, np.exp(widen(x))).sum(1, keepdims=True))
        assert_close(along(remote, "logsumexp", x), want, 8)
        if not remote.sampled:
            assert_close(remote.one("log_softmax", x, axis=1), widen(x) - want, 8)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_special_values_and_no_values(cpu, dtype):
    inf, nan = np.inf, np.nan
    x = np.array([[1, inf], [-inf, 1], [-inf, inf], [nan, 1], [0, 0], [-inf, -inf]], dtype)
    for op, attributes, want, of_none in [
        ("mean", {}, [inf, -inf, nan, nan, 0, -inf], nan),
        ("std", {}, [nan, nan, nan, nan, 0, nan], nan),
        ("prod", {}, [inf, -inf, -inf, nan, 0, inf], 1),
        ("vector_norm", {}, [inf, inf, inf, nan, 0, inf], 0),
        ("vector_norm", {"ord": 3}, [inf, inf, inf, nan, 0, inf], 0),
        ("logsumexp", {}, [inf, 1, inf, nan, math.log(2), -inf], -inf),
    ]:
        assert_close(cpu.one(op, x, axis=1, **attributes), np.array(want), 1)
        assert_same(cpu.one(op, x[:2, :0], axis=1, **attributes), np.full(2, of_none, dtype))
    assert_same(
        cpu.one("vector_norm", x, axis=1, ord=-3), np.array([1, 1, inf, nan, 0, inf], dtype)
    )


def test_large_integers_keep_their_differences(cpu):
    small = np.array([1, 2, 4])
    for x in small + 2**60, small + -(2**63), small.astype("L") + np.uint64(2**64 - 9):
        for op in "var", "std", "layer_norm", "softmax", "log_softmax":
            np.testing.assert_allclose(cpu.one(op, x), cpu.one(op, small * 1.0), 1e-15)
    assert cpu.one("std", np.array([-(2**63), 2**63 - 1])) == 2.0**63


def test_searching_among_integers_of_the_other_sign(remote):
    signed = [-(2**63), -1, 0, *range(2**60, 2**60 + 50), 2**63 - 1]
    unsigned = [0, *range(2**60, 2**60 + 50), 2**63 - 1, 2**63, 2**64 - 1]
    pair = np.array(signed, "l"), np.array(unsigned, "L")
    for (a, b), side in (pair, "left"), (pair[::-1], "right"):
        want = np.searchsorted(a.astype(object), b.astype(object), side)
        assert_same(remote.one("searchsorted", a, b, side=side), want)
    assert remote.one("searchsorted", pair[0], 2**63) == len(signed)


def test_integer_linspace_is_exact(remote, rng):
    for dtype in map(np.dtype, "l" if remote.sampled else "lLbI"):
        info = np.iinfo(dtype)
        ends = rng.integers(info.min, info.max, (20, 2), dtype).tolist()
        for start, stop in [*ends, (info.min, info.max), (info.max, info.min)]:
            num, endpoint = int(rng.integers(2, 99)), bool(rng.integers(2))
            want = [start + i * (stop - start) // (num - endpoint) for i in range(num)]
            attributes = {"start": start, "stop": stop, "num": num, "endpoint": endpoint}
            assert remote.one("linspace", **attributes, dtype=dtype).tolist() == want


def test_ranges_keep_every_bit_or_are_refused(cpu):
    big, long, byte = 1700000000123456789, np.dtype("l"), np.dtype("B")
    assert cpu.one("linspace", start=big, stop=1.8e18, num=3, dtype=long)[0] == big
    assert cpu.one("linspace", start=big, stop=0.5, num=2, dtype=long).tolist() == [big, 0]
    assert cpu.one("linspace", start=0, stop=256, num=2, endpoint=False, dtype=byte)[1] == 128
    assert cpu.one("arange", start=big, stop=big + 2, step=1.0, dtype=long)[1] == big + 1
    for ends in (
        (2**63, 2**63 + 3, 1),
        (-(2**62), 2**64 - 1, 2**62),
        (2**64 - 1, -(2**63), -(2**62)),
    ):
        attributes = dict(zip(("start", "stop", "step"), ends, strict=True))
        got = cpu.one("arange", **attributes, dtype=np.dtype("d"))
        assert got.tolist() == [float(n) for n in range(*ends)]
    for op, attributes in [
        ("linspace", {"start": 0, "stop": 600, "num": 3}),
        ("linspace", {"start": -0.5, "stop": 9, "num": 3}),
        ("linspace", {"start": 0, "stop": math.nan, "num": 3}),
        ("arange", {"start": 0.5, "stop": 600}),
    ]:
        with pytest.raises(RefusedError, match=f"VALUE: {op}: .* does not fit in uint8"):
            cpu.one(op, **attributes, dtype=byte)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_exact_cases_are_exact(remote, dtype):
    def check(op, want, *operands):
        got = remote.one(op, *(np.array(x, dtype) for x in operands))
        assert_same(got, np.array(want, dtype))

    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    check("log2", exponents, 2.0**exponents)
    check("log10", range(-37, 39), [float(f"1e{n}") for n in range(-37, 39)])
    powers = [(a, n, a**n) for a in range(-99, 99) for n in range(9) if abs(a) ** n < 2**24]
    powers += [(a**4, n / 4, a**n) for a in range(1, 20) for n in range(6)]
    powers += [(2, n, 2.0**n) for n in exponents] + [(0.25, -1.5, 8)]
    bases, orders, want = zip(*powers, strict=True)
    check("pow", want, bases, orders)
    m, n = np.mgrid[1:40, 1:40]
    check("hypot", m * m + n * n, m * m - n * n, 2 * m * n)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_a_half_nan_keeps_its_sign(remote, dtype):
    nans = np.uint16([0x7FFF, 0xFFFF]).view(dtype)
    ones = np.ones(2, dtype)
    assert remote.one("signbit", nans).tolist() == [False, True]
    assert remote.one("copysign", ones, nans).tolist() == [1, -1]
    assert remote.one("copysign", nans, nans[::-1]).tobytes() == nans[::-1].tobytes()
    wide = remote.one("cast", nans, dtype=DTYPES[11])
    assert (remote.one("cast", wide, dtype=dtype).view(np.int16) < 0).tolist() == [False, True]
