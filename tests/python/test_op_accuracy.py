"""The bounds of docs/semantics.md over the whole range, and special values."""

import numpy as np
import pytest
from compare import anywhere, assert_close, assert_same, ordinary, parts_of, special, widen
from op_answers import threefry
from op_table import FUNCTIONS, TABLE
from remote import DTYPES, Graph

pytestmark = pytest.mark.filterwarnings("ignore")
FLOATS, COMPLEX = DTYPES[9:13], DTYPES[13:]
ANALYTIC = [*FUNCTIONS.split(), "sqrt", "expm1", "log1p"]
BINARY = ["pow", "atan2", "hypot", "remainder", "floor_divide", "logaddexp"]


@pytest.fixture
def device(remote):
    if remote.sampled:
        pytest.skip("the emulator computes with the host's math library")
    return remote


def edges(dtype):
    """Each side of the places where a function overflows, or its method changes."""
    marks = np.array(
        [
            1,
            10,
            64,
            87,
            88,
            88.7228,
            89.4159,
            103.9,
            512,
            709,
            709.7827,
            710.4758,
            745,
            2.0**16,
            2.0**60,
        ]
    )
    near = np.outer(marks, 1 + np.linspace(-1e-5, 1e-5, 41)).ravel()
    return np.concatenate([near, -near]).astype(dtype)


@pytest.mark.parametrize("op", [*ANALYTIC, "erf", "rsqrt", "sigmoid", "gelu", *BINARY])
def test_real_functions(device, op):
    rng = np.random.default_rng(1)
    row = TABLE[op]
    for dtype in FLOATS:
        count = 1000 if op in ("erf", "gelu") else 30_000
        operands = [np.concatenate([anywhere(rng, dtype, count), edges(dtype)])]
        if op in BINARY:
            operands.append(anywhere(rng, dtype, len(operands[0])))
        want = row.reference(*map(widen, operands))
        ulps = min(row.ulps, 1) if dtype.itemsize == 2 else row.ulps
        got = device.one(op, *operands)
        assert_close(got, want, ulps, row.floor, operands)
        # Alone, each has other neighbours.
        assert_same(device.one(op, *(x[::-7] for x in operands)), got[::-7])


@pytest.mark.parametrize("op", [*ANALYTIC, "abs", "sign"])
def test_complex_functions(cpu, op):
    rng = np.random.default_rng(2)
    for dtype in COMPLEX:
        z = anywhere(rng, dtype, 20_000)
        z = z[np.isfinite(z)]
        # Their references lose what is small beside 1; the next test has those.
        floor = 2.0**-8 if op in ("expm1", "log1p") else 0
        assert_close(cpu.one(op, z), TABLE[op].reference(widen(z)), 8, floor, [z])


def test_nan_beside_a_huge_part_spoils_both(cpu):
    z = np.array([complex(np.nan, 1e30), complex(np.nan, -1e30), complex(1e30, np.nan)])
    for op in (name for name in ANALYTIC if name not in ("expm1", "log1p", "log2", "log10")):
        assert np.isnan(cpu.one(op, z).view(np.float64)).all(), op


def test_complex_expm1_of_either_zero_is_positive(cpu):
    assert not np.signbit(cpu.one("expm1", np.array([complex(-0.0, 0), 0])).real).any()


def test_complex_expm1_and_log1p_keep_small_arguments(cpu):
    z = ordinary(np.random.default_rng(3), COMPLEX[1], 100) * 1e-9
    assert_close(cpu.one("expm1", z), widen(z) + widen(z) ** 2 / 2, 8)
    assert_close(cpu.one("log1p", z), widen(z) - widen(z) ** 2 / 2, 8)


@pytest.mark.parametrize("op", ANALYTIC)
def test_zeros_keep_their_signs(device, op):
    for dtype in (*FLOATS, *COMPLEX):
        x = special(dtype)
        x = x[np.isfinite(x)]
        if op in ("expm1", "log1p") and dtype.kind == "c":
            continue
        got, want = parts_of(widen(device.one(op, x))), parts_of(getattr(np, op)(widen(x)))
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_the_references_generator_gives_threefrys_published_answers():
    assert threefry(np.uint64([0]), 0) == 0x99BA4EFE_6B200159
    assert threefry(np.uint64([0x85A308D3_243F6A88]), 0x03707344_13198A2E) == 0x483DF7A0_C4923A9C


def test_random_numbers_have_their_distributions(cpu):
    for dtype in FLOATS[2:]:
        uniform = cpu.one("random_uniform", shape=10**6, seed=1, dtype=dtype).astype(float)
        normal = cpu.one("random_normal", shape=10**6, seed=2, dtype=dtype).astype(float)
        assert 0 <= uniform.min() < uniform.max() < 1
        assert np.histogram(uniform, 10, (0, 1))[0] == pytest.approx(10**5, rel=0.015)
        moments = [np.mean(normal**power) for power in (1, 2, 3, 4)]
        assert moments == pytest.approx([0, 1, 0, 3], abs=0.04)
        assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.005


@pytest.mark.parametrize("shape, axis", [((70_001, 2), 0), ((4097, 300), 0), ((2, 70_001), 1)])
def test_sums_do_not_stall(remote, shape, axis):
    x = np.ones(shape, np.float32)
    np.moveaxis(x, axis, 0)[0] = 2**24
    exact = 2**24 + shape[axis] - 1
    assert remote.one("sum", x, axis=axis) == pytest.approx(exact, abs=64)
    assert remote.one("cumulative_sum", x, axis=axis).max(axis) == pytest.approx(exact, abs=1)


def test_half_types_accumulate_in_float32(remote):
    ones = np.ones(5000, np.float16)
    assert remote.one("sum", ones) == remote.one("cumulative_sum", ones)[-1] == 5000
    assert (
        remote.one("matmul", ones.reshape(2, -1), ones.reshape(-1, 2)).tolist() == [[2500] * 2] * 2
    )


def test_a_large_mean_does_not_swamp_a_variance_or_a_softmax(remote):
    x = np.float32([1e6, 1e6 + 1, 1e6 + 2])
    assert remote.one("var", x) == pytest.approx(2 / 3)
    assert remote.one("softmax", x) == pytest.approx([0.09003057, 0.24472847, 0.66524096])
    masked = np.float32([[-np.inf, 0], [-np.inf, -np.inf], [np.inf, 1]])
    assert remote.one("logsumexp", masked, axis=1).tolist() == [0, -np.inf, np.inf]


@pytest.mark.parametrize("copies", [1, 70])
def test_faults_known_from_other_libraries(remote, copies):
    def many(*values, dtype=np.float32):
        return np.tile(np.array(values, dtype), copies)

    def run(op, *operands, **attributes):
        graph = Graph()
        name = graph.add(op, *map(graph.strided, operands), **attributes)
        assert_same(result := remote.one(op, *operands, **attributes), remote.run(graph, [name])[0])
        return result

    assert run("sinh", many(89.25, 89.25)) == pytest.approx(2.8823884e38, rel=3e-7)
    quotients = run("floor_divide", many(-(2**31), 7, dtype="i"), many(-1, 0, dtype="i"))
    assert_same(quotients, many(-(2**31), 0, dtype="i"))
    assert np.isnan(run("max", many(4, np.nan, 9, np.nan)))
    assert run("argmax", many(4, np.nan, 9, np.nan)) == 1
    assert_same(run("sort", many(3, np.nan, -1, 2)), np.float32([-1, 2, 3, np.nan]).repeat(copies))
    columns = np.ones((4097, 2), np.float32)
    columns[0] = 2**24
    assert run("sum", columns, axis=0) == pytest.approx(2**24 + 4096, abs=64)


def test_a_zero_factor_outweighs_others_that_overflow(remote):
    x = np.arange(5000.0)
    assert remote.one("prod", x) == 0
    assert not remote.one("cumulative_prod", x).any()
    assert np.isnan(remote.one("prod", np.append(x, np.inf)))


@pytest.mark.parametrize("shape", [(1, 40_008), (3, 4008, 3), (1, 408, 300)], ids=str)
def test_factors_that_cancel_do_not_overflow(remote, shape):
    for half_period in (1, 4):
        line = np.resize(np.repeat([2.0**100, 2.0**-100], half_period), shape[1])
        x = np.moveaxis(np.broadcast_to(line, (shape[0], *shape[2:], shape[1])), -1, 1)
        assert_same(remote.one("prod", x, axis=1), x.prod(1))
        assert_same(remote.one("cumulative_prod", x, axis=1), x.cumprod(1))
