"""Decompositions and solves: sizes of many tiles, hard spectra, bad matrices and limits."""

import time

import numpy as np
import pytest
from compare import assert_same, ordinary
from op_rows.linalg import ROWS, adjoint
from remote import BUILD, Graph, RefusedError, Remote

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def check(remote, op, *operands, **attributes):
    results = remote.all(op, *operands, **attributes)
    ROWS[op].check(results, operands, attributes)
    return results


def definite(x):
    return x @ adjoint(x) + np.eye(x.shape[-1], dtype=x.dtype)


# From 768 on, panels are wider.
@pytest.mark.parametrize("dtype, n", [("d", 131), ("D", 70), ("F", 263), ("f", 790)])
def test_square_matrices_of_many_tiles(cpu, rng, dtype, n):
    x = ordinary(rng, np.dtype(dtype), (n, n))
    for op in "lu", "qr", "eigh", "svd", "inv":
        check(cpu, op, x)
    check(cpu, "cholesky", definite(x))
    check(cpu, "solve", x, x[0])
    if n < 300:
        for op in "eigvalsh", "svdvals", "eig":
            check(cpu, op, x)
        for lower in True, False:
            check(cpu, "solve_triangular", definite(x), x[:, :37], lower=lower)


@pytest.mark.parametrize("dtype", "fF")
@pytest.mark.parametrize("shape", [(20_011, 21), (2500, 70), (3, 9001), (150, 250), (3, 90, 40)])
def test_other_shapes(cpu, rng, dtype, shape):
    x = ordinary(rng, np.dtype(dtype), shape)
    check(cpu, "lu", x)
    check(cpu, "qr", x)
    check(cpu, "svd", x, full_matrices=max(shape) < 300)
    if max(shape) < 300:
        check(cpu, "qr", x, mode="complete")


def hard_matrices(rng, n):
    """Their values repeat, cluster or vanish, which takes each way to deflate."""
    q = np.linalg.qr(rng.normal(size=(n, n))).Q
    beside = np.eye(n, k=1)
    glue = beside * np.where(np.arange(n) % 21 == 0, 1e-9, 1)
    yield from [np.zeros((n, n)), np.eye(n), np.ones((n, n)), np.diag(rng.integers(-3, 4, n))]
    yield from [beside, beside + beside.T, np.eye(n) + 1e-15 * beside, np.eye(n) + beside]
    yield np.diag(abs(np.arange(n) % 21 - 10)) + glue + glue.T
    yield np.diag(np.logspace(0, -300, n)) @ (np.eye(n) + beside)
    for values in np.logspace(0, -30, n), 1 + np.arange(n) * 1e-15, np.arange(n) % 3 - 1:
        yield q * values @ q.T


@pytest.mark.parametrize("n", [26, 53, 110])
def test_hard_spectra(cpu, rng, n):
    for x in hard_matrices(rng, n):
        check(cpu, "eigh", np.array(x.T, float))
        check(cpu, "svd", np.array(x, float))


def test_a_matrix_of_low_rank_whose_remainder_underflows(cpu):
    n = 512
    x = np.ones((n, n))
    check(cpu, "eigh", x)
    (q, r), (u, s, vh) = cpu.all("qr", x), cpu.all("svd", x)
    # Equal elements all round the same way, so the errors grow with n and not with its root, as
    # they do in LAPACK.
    bound = n * np.finfo(float).eps
    for basis in q, u, vh:
        assert abs(basis.T @ basis - np.eye(n)).max() <= bound
    for product in q @ r, u * s @ vh:
        assert np.linalg.norm(product - x) <= bound * np.linalg.norm(x)


def test_empty_matrices_take_no_time(cpu):
    assert cpu.one("eigvalsh", np.zeros((2**40, 0, 0))).shape == (2**40, 0)


@pytest.mark.parametrize("dtype", "fdD")
def test_the_ends_of_the_range(cpu, rng, dtype):
    info, x = np.finfo(dtype), ordinary(rng, np.dtype(dtype), (30, 30))
    scaled = np.stack([x * (info.max / 256), x * (info.tiny * 256), x])
    for op in "eigvalsh", "svdvals":
        values = cpu.one(op, scaled) / np.array([[info.max / 256], [info.tiny * 256], [1]])
        np.testing.assert_allclose(values, values[[2, 2, 2]], 0, 1000 * info.eps)
    # The largest value overflows, but nothing else does.
    huge = np.full((30, 30), info.max * (1 + 1j if dtype == "D" else 1), dtype)
    u, s, _ = cpu.all("svd", huge)
    assert s[0] == np.inf and np.isfinite(u).all() and cpu.one("matrix_rank", huge) == 1
    assert np.isfinite(cpu.all("eig", huge)[1]).all()
    tiny = np.eye(40, dtype=dtype) * info.smallest_subnormal
    np.testing.assert_array_equal(cpu.one("solve", tiny, tiny), np.eye(40))


def test_a_determinant_overflows_only_if_it_must(cpu):
    assert cpu.one("det", np.diag([2.0**900, 2.0**900, 2.0**-1000, -(2.0**-799)])) == -2
    sign, logarithm = cpu.all("slogdet", np.eye(50) * 1e300)
    assert sign == 1 and logarithm == pytest.approx(15_000 * np.log(10), 1e-15)


def test_a_fit_to_many_rows_of_float32_keeps_its_small_values(cpu, rng):
    a = (rng.normal(size=(100_000, 2)) * [1, 1e-3]).astype(np.float32)
    x, _, rank, _ = cpu.all("lstsq", a, a.sum(1))
    assert rank == 2 and x.tolist() == pytest.approx([1, 1], 1e-5)


def test_a_singular_determinant_is_no_error(remote):
    x = np.array([[[1.0, 2], [2, 4]], [[0, 0], [0, 0]], [[0, 1], [2, 0]]])
    assert_same(remote.one("det", x), np.array([0.0, 0, -2]))
    if not remote.sampled:
        sign, logarithm = remote.all("slogdet", x)
        assert_same(sign, np.array([0.0, 0, -1]))
        assert logarithm.tolist() == [-np.inf, -np.inf, pytest.approx(np.log(2))]
        assert remote.one("det", np.zeros((0, 0))) == 1


def test_bits_depend_on_neither_threads_nor_the_batch(serve, rng):
    x = rng.normal(size=(3, 450, 450))
    one, three = (Remote(serve(f"--threads={count}").address, "cpu") for count in (1, 3))
    for op, operand in ("svd", x), ("eigh", x), ("inv", x), ("cholesky", definite(x)):
        for alone, batched in zip(one.all(op, operand[1]), three.all(op, operand), strict=True):
            assert_same(alone, batched[1])


def test_batches_of_many_groups(remote, rng):
    x = definite(rng.normal(size=(4200, 2, 2)))
    check(remote, "cholesky", x)
    check(remote, "solve", x, x[::-1])
    check(remote, "eigh", x)
    check(remote, "svd", x[:70])
    x[[4150, 4199], 1, 1] = -1
    with pytest.raises(RefusedError, match=r"matrix \[4150\] of the batch is not positive"):
        remote.one("cholesky", x)


def test_matrices_that_a_gpu_takes_one_by_one(remote, rng):
    x = definite(rng.normal(size=(2, 130, 130))).astype(np.float32)
    check(remote, "solve", x, x[0, 0])
    if not remote.sampled:
        check(remote, "cholesky", x)
        check(remote, "eigh", x)


@pytest.mark.parametrize(
    "op, bad, complaint",
    [
        ("cholesky", [[1, 2], [2, 1]], "is not positive definite"),
        ("cholesky", [[1, 0], [np.nan, 1]], "is not finite"),
        ("inv", [[1, 2], [2, 4]], "is singular"),
        ("inv", [[np.nan, 0], [0, 0]], "is not finite"),
        ("svd", [[np.inf, 1], [1, 1]], "is not finite"),
    ],
)
def test_the_first_bad_matrix_is_named(remote, op, bad, complaint):
    x = np.tile(np.eye(2), (2, 3, 1, 1))
    x[1, 1:] = bad
    with pytest.raises(
        RefusedError, match=rf"MATRIX: {op}: matrix \[1, 1\] of the batch {complaint}"
    ):
        remote.all(op, x)


def test_each_op_refuses_what_is_not_finite(cpu):
    for op in set(ROWS) - {"diagonal", "trace", "outer", "cross"}:
        for bad in np.nan, complex(1, -np.inf):
            x = np.array([[2, 1, 0], [bad, 3, bad], [0, 1, 4]])
            operands = [x, np.ones(3)] if "solve" in op or op == "lstsq" else [x]
            attributes = {"matrix_power": {"n": -1}, "matrix_norm": {"ord": 2}}.get(op, {})
            with pytest.raises(RefusedError, match=f"MATRIX: {op}: the matrix is not finite"):
                cpu.all(op, *operands, **attributes)


def test_what_is_not_read_may_be_anything(cpu):
    x = np.array([[4, np.nan], [2, 10]])
    assert cpu.one("cholesky", x).tolist() == [[2, 0], [1, 3]]
    assert_same(cpu.one("eigvalsh", x), cpu.one("eigvalsh", np.tril(x)))
    assert cpu.one("solve_triangular", x, np.array([4.0, 22]), lower=True).tolist() == [1, 2]
    x[0, 0], x[1, 1] = 0, np.inf
    solution = cpu.one("solve_triangular", x, np.ones(2), lower=True, unit_diagonal=True)
    assert solution.tolist() == [1, -1]
    with pytest.raises(RefusedError, match="the matrix is singular"):
        cpu.one("solve_triangular", np.tril(np.ones((2, 2)), -1), np.ones(2))


def test_large_matrices_that_fail_late(cpu, rng):
    x = definite(rng.normal(size=(300, 300)))
    x[-1, -1] = 0
    with pytest.raises(RefusedError, match="not positive definite"):
        cpu.one("cholesky", x)
    x[:, 200] = 0
    with pytest.raises(RefusedError, match="is singular"):
        cpu.one("inv", x)


@pytest.mark.skipif(not (BUILD / "emulator").exists(), reason="built without the CUDA emulator")
def test_an_iteration_that_does_not_converge(serve):
    emulator = {"CUDA_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": str(BUILD / "emulator")}
    remote = Remote(serve(**emulator, EMULATOR_DIVERGES_AT="5").address, "cuda")
    with pytest.raises(RefusedError, match=r"MATRIX: svd: matrix \[1, 1\] .* fail to converge"):
        remote.all("svd", np.ones((2, 3, 2, 2)))


@pytest.mark.parametrize(
    "op, shapes, attributes, error",
    [
        ("inv", [(2, 3)], {}, r"SHAPE: .*square matrices, not shape \[2, 3\]"),
        ("svd", [(3,)], {}, "SHAPE: .*rank 2 or more"),
        ("solve", [(3, 3), (2,)], {}, "SHAPE: .*count of rows"),
        ("solve", [(2, 3, 3), (4, 3, 1)], {}, "SHAPE: .*broadcast"),
        ("pinv", [(2, 3, 3), (3,)], {}, "SHAPE: .*rtol: cannot broadcast"),
        ("outer", [(2, 1), (2,)], {}, "SHAPE: .*two vectors"),
        ("cross", [(3,), (1,)], {}, "SHAPE: .*must have 3 elements"),
        ("qr", [(2, 2)], {"mode": "raw"}, "VALUE: .*mode must be"),
        ("matrix_norm", [(2, 2)], {"ord": 3}, "VALUE: .*ord must be"),
        ("matrix_norm", [(2, 2)], {"ord": np.nan}, "VALUE: .*ord must be"),
        ("matrix_norm", [(2, 2)], {"ord": 1, "nuclear": True}, "VALUE: .*either"),
        ("matrix_norm", [(2, 0)], {"ord": -1}, "VALUE: .*no elements"),
        ("svdvals", [(2**31, 1)], {}, "LIMIT: .*2147483648 by 1"),
        ("eigh", [(2**28, 2**28)], {}, "LIMIT: "),
        ("qr", [(2**21, 1)], {"mode": "complete"}, "LIMIT: .*2097152 by 2097152"),
        ("svd", [(2**30, 2**20, 0)], {}, "SHAPE|LIMIT"),
        ("solve", [(1, 1), (1, 2**31)], {}, "LIMIT: "),
        ("eigh", [(2**20, 2**20)], {}, "LIMIT|OUT_OF_MEMORY"),
        ("svd", [(2**17, 2**20, 2**20)], {}, "LIMIT|OUT_OF_MEMORY"),
    ],
)
def test_refusals(cpu, op, shapes, attributes, error):
    graph = Graph()
    operands = [graph.add("ones", shape=shape) for shape in shapes]
    results = {"svd": 3, "eigh": 2, "qr": 2}.get(op, 1)
    with pytest.raises(RefusedError, match=error):
        cpu.run(graph, graph.add(op, *operands, results=results, **attributes))


def test_extreme_attributes_and_ranks(cpu):
    swap = np.array([[0, 1], [1, 0]])
    assert cpu.one("matrix_power", swap, n=2**63 - 1).tolist() == swap.tolist()
    assert cpu.one("matrix_power", swap, n=-(2**63)).tolist() == [[1, 0], [0, 1]]
    for offset in 2**63 - 1, -(2**63):
        assert cpu.one("diagonal", swap, offset=offset).shape == (0,)
    deep = swap.reshape((1,) * 30 + (2, 2))
    for op, *operands in ("eig",), ("pinv",), ("solve", swap[0]), ("lstsq", swap[0]):
        for ours, flat in zip(*(cpu.all(op, x, *operands) for x in (deep, swap)), strict=True):
            assert_same(ours.reshape(flat.shape), flat)


def test_memory_follows_the_job_and_counts_against_the_limit(serve):
    remote = Remote(serve("--memory-limit=64MiB").address, "cpu")

    def run(op, shape, results, **attributes):
        graph = Graph()
        x = graph.add("random_normal", shape=shape, seed=1)
        names = graph.add(op, x, results=results, **attributes)
        return remote.run(graph, [graph.add("sum", name) for name in names])

    assert np.isfinite(run("svd", (200_000, 4), 3, full_matrices=False)).all()
    assert np.isfinite(run("qr", (200_000, 4), 2)).all()
    # Its operand and results take half of the limit, and its workspace more than the rest.
    with pytest.raises(RefusedError, match="OUT_OF_MEMORY|LIMIT"):
        run("eigh", (1400, 1400), 2)


@pytest.mark.parametrize("op", ["svdvals", "eigvalsh", "det"])
def test_a_deadline_ends_the_work(serve, op):
    server = serve("--threads=1")
    remote = Remote(server.address, "cpu")
    remote.store("x", "random_normal", shape=(6000, 6000), seed=1, dtype=np.dtype("f"))

    def seconds_of_work():
        with open(f"/proc/{server.process.pid}/stat") as stat:
            return sum(map(int, stat.read().split()[13:15])) / 100

    before = seconds_of_work()
    with pytest.raises(RefusedError, match="DEADLINE_EXCEEDED"):
        remote.store("y", op, "x", timeout=0.4)
    last = None
    while last != (last := seconds_of_work()):
        time.sleep(0.2)
    # The whole would take two seconds at least.
    assert last - before < 1
