"""Inputs that the CPU has paths of its own for: extreme values, and nearly sorted orders."""

import numpy as np
import pytest
from compare import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def rng():
    return np.random.default_rng(29)


def any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).copy()


def all_pairs(values):
    return (x.ravel() for x in np.meshgrid(values, values))


@pytest.mark.parametrize("op", ["floor_divide", "remainder"])
@pytest.mark.parametrize("dtype", "bBhHiI")
def test_integer_division_is_exact(remote, rng, op, dtype):
    info = np.iinfo(dtype)
    edges = [*range(-128, 128), info.min, info.min + 1, info.max - 1, info.max, info.max // 2]
    a, b = all_pairs(np.array(edges).astype(dtype))
    assert_same(remote.one(op, a, b), getattr(np, op)(a, b))
    a, b = any_bits(rng, dtype, 20_000), any_bits(rng, dtype, 20_000)
    b >>= rng.integers(0, info.bits, b.size).astype(dtype)
    a[::2] = (a // b * b)[::2] - (np.arange(10_000) % 2).astype(dtype)  # Beside whole quotients.
    assert_same(remote.one(op, a, b), getattr(np, op)(a, b))


@pytest.mark.parametrize("op", ["fmod", "remainder"])
@pytest.mark.parametrize("dtype", "fd")
def test_remainders_of_any_floats_are_exact(remote, rng, op, dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 3, info.max, np.inf, np.nan], dtype)
    for a, b in all_pairs(np.r_[sizes, -sizes]), any_bits(rng, dtype, 6000).reshape(2, -1):
        assert_same(remote.one(op, a, b), getattr(np, op)(a, b))


@pytest.mark.parametrize("dtype", "fd")
def test_the_size_of_any_complex_number(remote, rng, dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 1, info.max, -np.inf, np.nan], dtype)
    near = any_bits(rng, dtype, 3000)
    for re, im in all_pairs(sizes), (near, near * np.array(0.7, dtype)), (near, near[::-1]):
        z = np.stack([re, im], -1).view(dtype.upper())[:, 0]
        re, im = (np.where(np.isnan(x), np.nan, x).astype(np.longdouble) for x in (re, im))
        expected = np.hypot(re, im).astype(dtype)
        np.testing.assert_allclose(
            remote.one("abs", z), expected, rtol=2 * info.eps, atol=info.smallest_subnormal
        )


def test_a_complex_product_overflows_only_where_its_result_does(remote):
    big = 1.5e154
    a = np.resize([big + big * 0.9j, 2 + 3j, complex(np.inf, 1), big * big + 0j], 64)
    found = remote.one("multiply", a, a)
    np.testing.assert_allclose(found[::4].real, big * 0.19 * big, rtol=1e-14)
    assert np.isposinf(found[::4].imag).all() and (found[1::4] == -5 + 12j).all()
    assert np.isposinf(found[2::4].real).all()


@pytest.mark.parametrize("op", ["exp", "expm1"])
@pytest.mark.parametrize("dtype, limit", [("f", 88), ("d", 709)])
def test_exponentials_on_both_sides_of_overflow(remote, op, dtype, limit):
    far = [1e3, 1e10, np.finfo(dtype).max, np.inf]
    x = np.r_[np.linspace(limit - 2, limit + 40, 1000), far, np.negative(far)].astype(dtype)
    expected = getattr(np, op)(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(remote.one(op, x), expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", "fd")
def test_a_power_of_minus_one_among_others(cpu, rng, dtype):
    x = np.r_[rng.standard_normal(500), 0, -0.0, np.inf, -np.inf, np.nan].astype(dtype)
    assert_same(cpu.one("pow", x, -1), 1 / x)
    y = rng.choice(np.array([-1, 2, 3], dtype), x.size)
    alone = np.select([y == n for n in (-1, 2, 3)], [cpu.one("pow", x, n) for n in (-1, 2, 3)])
    assert_same(cpu.one("pow", x, y), alone)


ORDERS = {
    "sorted": lambda rng, n: np.arange(n),
    "sorted halves": lambda rng, n: np.roll(np.arange(n), 1 << 19),
    "long runs": lambda rng, n: np.repeat(rng.integers(0, 4, n // 3000 + 1), 3000)[:n],
    "few values": lambda rng, n: rng.choice([0.0, -0.0, np.nan, -np.nan, 1], n),
    "one kind of tie": lambda rng, n: rng.choice([0.0, np.nan, -1], n),
}


@pytest.mark.parametrize("order", ORDERS)
def test_sorts_stay_stable_where_runs_are_copied(cpu, rng, order):
    x = ORDERS[order](rng, (3 << 19) + 77).astype("f4")
    expected = np.argsort(x, stable=True)
    assert_same(cpu.one("argsort", x), expected)
    assert cpu.one("sort", x).tobytes() == x[expected].tobytes()
    values, counts = cpu.all("unique_counts", x)
    with_indices = cpu.all("unique_all", x)
    assert values.tobytes() == with_indices[0].tobytes() and (counts == with_indices[3]).all()


@pytest.mark.parametrize("dtype", "behdD")
@pytest.mark.parametrize("widths", [(1, 1), (2, 2), (1, 3, 4), (5, 2, 8), (100, 200)])
def test_joins_of_short_rows(cpu, rng, dtype, widths):
    for rows in 3, 5001:
        parts = [rng.integers(0, 99, (rows, width)).astype(dtype) for width in widths]
        assert_same(cpu.one("concat", *parts, axis=1), np.concatenate(parts, 1))


def test_a_streamed_join_of_short_rows(cpu, rng):
    parts = rng.random((3, 1_500_001), "f4")
    assert_same(cpu.one("stack", *parts, axis=1), parts.T)
