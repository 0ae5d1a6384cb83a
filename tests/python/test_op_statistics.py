"""Quantiles, NaN-skipping reductions, special functions and random draws, at their edges."""

import numpy as np
import pytest
from compare import anywhere, assert_close, assert_same, widen
from op_rows.accumulation import METHODS, ROWS
from remote import DTYPES, Graph, RefusedError

pytestmark = pytest.mark.filterwarnings("ignore")
FLOATS = DTYPES[9:13]
MOST, NAN, INF = np.finfo(float).max, np.nan, np.inf


@pytest.fixture
def device(remote):
    if remote.sampled:
        pytest.skip("the emulator computes with the host's math library")
    return remote


def test_every_method_finds_numpys_places(cpu):
    q = np.concatenate([np.arange(41) / 40, np.arange(22) / 21])
    for n in 1, 2, 5, 8, 21:
        x = np.random.default_rng(n).permutation(n) ** 2.0
        for method in METHODS.split():
            assert_same(cpu.one("quantile", x, q, method=method), np.quantile(x, q, method=method))


def test_quantiles_of_a_long_row(cpu):
    x = np.random.default_rng(0).normal(size=2**19 + 77)
    x[::3] = NAN
    assert_same(cpu.one("nanmedian", x), np.nanmedian(x))
    assert np.isnan(cpu.one("median", x))


def test_quantiles_between_extremes(cpu):
    rows = np.array([[-MOST, MOST], [MOST, MOST], [1, INF], [INF, INF], [5e-324, 5e-324]])
    assert cpu.one("median", rows, axis=1).tolist() == [0, MOST, INF, INF, 5e-324]
    got = cpu.one("quantile", rows[:3], np.array([0, 0.25, 1]), axis=1).T
    np.testing.assert_allclose(got, [[-MOST, -MOST / 2, MOST], [MOST] * 3, [1, INF, INF]], 1e-15)
    assert np.isnan(cpu.one("median", np.ones((2, 0)), axis=1)).tolist() == [True, True]
    large = np.array([2**63 - 1, 2**63 - 2, 0])
    assert cpu.one("quantile", large, 0.5, method="nearest") == 2**63 - 2


@pytest.mark.parametrize("length", [5, 70_001])
@pytest.mark.parametrize(
    "dtype, mean, scale",
    [("f8", 0, 1e307), ("f8", 0, 1e-300), ("f8", 1e15, 1), ("f4", 1e6, 1), ("f4", 0, 1e37)],
)
def test_skipping_nans_keeps_range_and_digits(cpu, length, dtype, mean, scale):
    x = (np.random.default_rng(1).normal(size=(2, length)) * scale + mean).astype(dtype)
    x[0, 1::3] = NAN
    for name in "nanmean", "nanstd":
        want = getattr(np, name)(widen(x) - mean, axis=1) + (mean if name == "nanmean" else 0)
        assert_close(cpu.one(name, x, axis=1), want, 8, floor=scale)
    assert cpu.one("nansum", np.array([MOST, NAN, MOST, -MOST])) == MOST


def test_a_row_of_nans_is_not_one_of_infinities(remote):
    x = np.array([[NAN, NAN, NAN], [NAN, -INF, -INF], [NAN, 2, 1]], np.float32)
    assert_same(remote.one("nanmax", x, axis=1), np.float32([NAN, -INF, 2]))
    assert remote.one("nanargmax", x[1:], axis=1).tolist() == [1, 1]
    with pytest.raises(RefusedError, match="VALUE: nanargmax: all elements of a slice are NaN"):
        remote.one("nanargmax", x, axis=1)


def test_interp_beside_infinities_and_steps(cpu):
    xp, fp = np.array([0, 1, 2, 2, 3, 4, 5.0]), np.array([1, INF, INF, 3, 4, NAN, 6])
    x = np.append(np.arange(-1, 6, 0.5), NAN)
    assert_same(cpu.one("interp", x, xp, fp), np.interp(x, xp, fp))


def hard_arguments(op, rng):
    if op == "erfinv":
        return np.concatenate([rng.uniform(-1, 1, 150), 1 - 2 ** -rng.uniform(0, 53, 150)])
    if op in ("lgamma", "digamma"):
        near = np.outer([1, 2, 1.4616321449683622], 1 + 10 ** -np.linspace(1, 16, 30)).ravel()
        return np.concatenate([near, rng.uniform(-12, 12, 300)])
    ranges = {"erfc": [(-6, 11), (26, 27.4)], "exp2": [(-152, -120), (-1080, -1020), (120, 1025)]}
    return np.concatenate([rng.uniform(*each, 200) for each in ranges.get(op, [(-9, 9)])])


@pytest.mark.parametrize("op", ["cbrt", "exp2", "erfc", "erfinv", "lgamma", "digamma"])
def test_special_functions_over_the_whole_range(device, op):
    rng = np.random.default_rng(2)
    for dtype in FLOATS[2:]:
        x = np.concatenate([anywhere(rng, dtype, 300), hard_arguments(op, rng).astype(dtype)])
        # Among negative numbers the terms of a reflection cancel.
        cancels = op == "digamma" or (op == "lgamma" and device.target == "gpu")
        reflected = cancels & (x < 0)
        got, want = device.one(op, x), ROWS[op].reference(widen(x))
        assert_close(got[~reflected], want[~reflected], 4, 0, [x[~reflected]])
        assert_close(got[reflected], want[reflected], 8, 4 + np.log1p(-widen(x[reflected])))


def test_ldexp_rounds_once_and_undoes_frexp(device):
    rng = np.random.default_rng(3)
    for dtype in FLOATS:
        x = anywhere(rng, dtype, 20_000)
        assert_same(device.one("ldexp", *device.all("frexp", x)), x)
        if dtype.kind == "f":
            n = rng.integers(-60, 60, len(x)) * rng.choice([1, 40], len(x))
            assert_same(device.one("ldexp", x, n), np.ldexp(x, n))
            y = anywhere(rng, dtype, len(x))
            assert_same(device.one("fmod", x, y), np.fmod(x, y))


@pytest.mark.parametrize("op", ["random_uniform", "random_normal"])
def test_a_key_gives_the_bits_of_that_seed(cpu, op):
    for seed in 0, -5, 2**64 - 2:
        want = cpu.one(op, shape=9, seed=seed)
        assert_same(cpu.one(op, seed, shape=9), want)
        assert_same(cpu.one(op, np.array(seed), shape=9), want)


def test_integers_do_not_depend_on_how_their_bounds_come(cpu):
    want = cpu.one("random_integers", -(2**31), 2**31 - 1, shape=999, seed=1, endpoint=True)
    bounds = np.array(-(2**31)), np.array(2**31)
    assert_same(cpu.one("random_integers", *bounds, shape=999, seed=1), want)


def test_integers_of_a_wide_range_are_not_biased(cpu):
    # With only 64 random bits, each multiple of 3 would come twice as often as the others.
    x = cpu.one("random_integers", 0, 3 * 2**62, shape=90_000, seed=1, dtype=np.dtype("u8"))
    assert np.bincount((x % 3).astype(int)) == pytest.approx(30_000, rel=0.02)


def test_impossible_categories_are_never_drawn(cpu):
    graph = Graph()
    logits = np.array([-INF, 1e300, -INF, 1e300, 0, -INF])
    weights = np.array([0, MOST, 0, MOST, 1, 0])
    draws = [
        graph.add("random_categorical", graph.input(x), shape=999, seed=1, logits=x is logits)
        for x in (logits, weights)
    ]
    assert [set(x) for x in cpu.run(graph, draws)] == [{1, 3}] * 2


def test_bad_data_fails_the_run_and_is_safe(remote):
    x = np.full((3, 5), NAN)
    with pytest.raises(RefusedError, match="VALUE: random_categorical: each row of logits needs"):
        remote.one("random_categorical", x, seed=1)
    with pytest.raises(RefusedError, match="VALUE: quantile: q must be from 0 to 1"):
        remote.one("quantile", x, np.array([NAN, 1e300, -3]))


X = np.ones(3)
DRAW = {"shape": 3, "seed": 1}


@pytest.mark.parametrize(
    "message, op, operands, attributes",
    [
        ("VALUE: .* no method", "quantile", (X, 0.5), {"method": "mean"}),
        ("VALUE: .* q must be", "nanquantile", (X, 1.5), {}),
        ("VALUE: .* no elements", "quantile", (np.ones(0, int), 0), {"method": "lower"}),
        ("SHAPE: ", "quantile", (np.ones((1,) * 32), X), {"keepdims": True}),
        ("VALUE: .* no elements", "nanmax", (X[:0],), {}),
        ("SHAPE: .* xp and fp", "interp", (X, X, X[:2]), {}),
        ("SHAPE: .* xp and fp", "interp", (X, X[:0], X[:0]), {}),
        ("SHAPE: .* left must be", "interp", (X, X, X, X), {}),
        ("DTYPE: .* right must be", "interp", (X, X, X, None, 1j), {}),
        ("DTYPE: .* x2 must be integers", "ldexp", (X, X), {}),
        ("MALFORMED: .* needs the attribute", "random_uniform", (), {"shape": 3}),
        ("MALFORMED: .* not both", "random_normal", (1,), DRAW),
        ("DTYPE: .* key must be integers", "random_uniform", (0.5,), {"shape": 3}),
        ("SHAPE: .* key", "random_uniform", (np.arange(3),), {"shape": 3}),
        ("VALUE: .* low must be below high", "random_integers", (4, 4), DRAW),
        ("VALUE: .* uint8 must hold", "random_integers", (0, 257), {**DRAW, "dtype": DTYPES[5]}),
        ("VALUE: .* must hold", "random_integers", (np.uint64(2**63), 5), DRAW),
        ("SHAPE: .* bounds", "random_integers", (0, np.ones(2, int)), DRAW),
        ("SHAPE: .* needs an axis", "random_permutation", (1,), {"shape": ()}),
        ("VALUE: .* does not fit", "random_permutation", (1,), {"shape": 200, "dtype": DTYPES[1]}),
        ("VALUE: .* no categories", "random_categorical", (X[:0], 1), {}),
        ("VALUE: .* row of weights", "random_categorical", (X - [0, 0, 2], 1), {"logits": False}),
        ("VALUE: .* row of weights", "random_categorical", (X * 0, 1), {"logits": False}),
        ("SHAPE: ", "random_categorical", (np.ones((9, 2)), 1), {"shape": 2**58}),
    ],
)
def test_refusals(cpu, message, op, operands, attributes):
    with pytest.raises(RefusedError, match=message):
        cpu.all(op, *operands, **attributes)
