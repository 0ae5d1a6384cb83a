"""tensord.random: statistical tests with fixed seeds, and NumPy's interface."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import stats

import tensord as td

from .checks import assert_same, calls, metric

pytestmark = pytest.mark.usefixtures("client")
N = 50_000
# Of all the tests together, one would fail for about one seed in a hundred.
RARE = 2e-4


@pytest.fixture
def rng():
    return td.random.default_rng(2024)


def assert_frequencies(drawn, probabilities):
    counts = np.bincount(np.asarray(drawn).ravel(), minlength=len(probabilities))
    expected = np.asarray(probabilities) / np.sum(probabilities) * counts.sum()
    assert stats.chisquare(counts, expected).pvalue > RARE


@pytest.mark.parametrize(
    "name, parameters, law",
    [
        ("random", (), stats.uniform()),
        ("uniform", (-2, 3), stats.uniform(-2, 5)),
        ("standard_normal", (), stats.norm()),
        ("normal", (1, 2), stats.norm(1, 2)),
        ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
        ("standard_exponential", (), stats.expon()),
        ("exponential", (3,), stats.expon(scale=3)),
        ("laplace", (1, 2), stats.laplace(1, 2)),
        ("logistic", (1, 2), stats.logistic(1, 2)),
        ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
        ("rayleigh", (2,), stats.rayleigh(scale=2)),
        ("weibull", (1.5,), stats.weibull_min(1.5)),
        ("pareto", (3,), stats.lomax(3)),
        ("power", (3,), stats.powerlaw(3)),
        ("standard_cauchy", (), stats.cauchy()),
        ("triangular", (1, 2, 5), stats.triang(0.25, 1, 4)),
        ("gamma", (2, 3), stats.gamma(2, scale=3)),
        ("beta", (2, 3), stats.beta(2, 3)),
    ],
)
def test_continuous_distributions(rng, name, parameters, law):
    for source in rng, td.random.RandomState(1):
        x = getattr(source, name)(*parameters, size=N)
        assert isinstance(x, td.Array) and (x.dtype, x.shape) == (td.float64, (N,))
        assert stats.kstest(np.asarray(x), law.cdf).pvalue > RARE
    assert type(getattr(rng, name)(*parameters)) is float


def test_discrete_distributions(rng):
    assert_frequencies(rng.integers(-3, 4, N) + 3, [1] * 7)
    assert_frequencies(rng.integers(256, size=N, dtype=td.uint8), [1] * 256)
    assert_frequencies(td.minimum(rng.geometric(0.5, N), 4) - 1, [4, 2, 1, 1])
    assert_frequencies(rng.binomial(3, 0.5, N), [1, 3, 3, 1])
    assert_frequencies(rng.choice(4, N, p=[0.1, 0.2, 0.3, 0.4]), [1, 2, 3, 4])
    assert_frequencies(td.random_categorical(np.log([1, 2, 5]) + 700, N, seed=1), [1, 2, 5])
    assert rng.geometric(1, 3).tolist() == [1] * 3


def test_every_order_is_as_likely(rng):
    rows = np.asarray(rng.permuted(td.tile(td.arange(4), (N, 1)), axis=1))
    orders, counts = np.unique(rows, axis=0, return_counts=True)
    assert list(map(tuple, orders)) == list(itertools.permutations(range(4)))
    assert stats.chisquare(counts).pvalue > RARE


def test_choice_without_replacement(rng):
    for n, size in (50, 50), (50, (2, 5)), (10**12, 9):
        chosen = rng.choice(n, size, replace=False)
        assert len(np.unique(np.asarray(chosen))) == chosen.size == np.prod(size)
    p = np.array([0.2, 0, 0.3, 0.5])
    pairs = np.asarray(td.stack([rng.choice(4, 2, False, p) for _ in range(600)]))
    possible = list(itertools.permutations([0, 2, 3], 2))
    drawn = [possible.index(tuple(pair)) for pair in pairs]
    assert_frequencies(drawn, [p[a] * p[b] / (1 - p[a]) for a, b in possible])


def test_multivariate_normal(rng):
    mean, cov = [1, -2, 0], np.array([[2, 1, 0], [1, 1, 0], [0, 0, 0.0]])
    x = np.asarray(rng.multivariate_normal(mean, td.asarray(cov), N))
    np.testing.assert_allclose(x.mean(0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(x.T), cov, atol=0.05)
    assert td.random.multivariate_normal(mean, cov).shape == (3,)


def test_draws_are_independent(rng):
    sources = rng, rng, *rng.spawn(2), td.random.default_rng(2025)
    draws = [each.random(N) for each in sources] + [rng.normal(size=N), rng.integers(9, size=N)]
    correlations = np.corrcoef([np.asarray(x) for x in draws]) - np.eye(len(draws))
    assert abs(correlations).max() < 4.5 / N**0.5


def test_a_seed_or_a_state_repeats_the_draws(rng):
    twin = pickle.loads(pickle.dumps(rng))
    assert_same(rng.normal(size=5), twin.normal(size=5))
    td.random.seed(7)
    state, first = td.random.get_state(), td.random.rand(2, 3)
    assert_same(td.random.RandomState(7).rand(2, 3), first)
    td.random.set_state(state)
    assert_same(td.random.random((2, 3)), first)
    assert td.random.default_rng(rng) is rng


def test_parameters_broadcast(rng):
    x = rng.normal(td.asarray([0, 100]), [[1], [0]], (999, 2, 2))
    np.testing.assert_allclose(np.asarray(x.mean(axis=0)), [[0, 100], [0, 100]], atol=0.2)
    assert rng.uniform([0, 1, 2], 3).shape == (3,)
    assert rng.integers([1, 5], [2, 6]).tolist() == [1, 5]
    assert rng.integers(td.asarray([1, 5]), td.asarray([2, 6]), dtype="i1").tolist() == [1, 5]
    assert rng.poisson(td.asarray([0, 0])).tolist() == [0, 0]


def test_shapes_and_dtypes_are_numpys():
    table = np.arange(12.0).reshape(3, 4)
    for name, arguments in [
        ("random", ((2, 3), np.float32)),
        ("standard_exponential", (3, np.float32)),
        ("random", ((),)),
        ("integers", (2, None, 3, bool)),
        ("integers", (2**64, None, 3, np.uint64)),
        ("integers", (0, 0, 0)),
        ("choice", (table,)),
        ("choice", (table, (2, 5), True, None, 1)),
        ("choice", ([1, 2, 3], 0)),
        ("permutation", (table, 1)),
        ("permutation", (0,)),
        ("permuted", (table,)),
        ("multinomial", (5, [0.5, 0.5], 3)),
        ("dirichlet", ([1, 2],)),
    ]:
        ours, theirs = (getattr(xp.random.default_rng(0), name)(*arguments) for xp in (td, np))
        assert isinstance(ours, td.Array), name
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
    assert type(td.random.randint(5)) is int and type(td.random.randn()) is float
    assert td.random.choice(["a", "b"], 3).tolist()[0] in "ab"


def test_shuffle_and_out_write_in_place(rng):
    x = td.reshape(td.arange(200), (2, 100))
    rng.shuffle(x[1])
    assert x[0].tolist() == list(range(100)) and x[1].tolist() != list(range(100, 200))
    assert sorted(x[1].tolist()) == list(range(100, 200))
    items = [str(i) for i in range(50)]
    td.random.shuffle(items)
    assert sorted(map(int, items)) == list(range(50)) != list(map(int, items))
    out = td.zeros(4)
    assert rng.random(out=out) is out and out.all()


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("normal", (0, -1, 3)),
        ("normal", ([0, 1], 1, 3)),
        ("exponential", ([1, -1],)),
        ("integers", (3, 3, 2)),
        ("integers", (0, 257, 2, "u1")),
        ("choice", (0, 2)),
        ("choice", (3, 4, False)),
        ("choice", (2, 3, True, [0.5, 0.6])),
        ("choice", (2, 2, False, [1, 0])),
        ("multivariate_normal", ([0, 0], np.ones((2, 3)))),
    ],
)
def test_bad_parameters_raise_at_their_line(rng, name, arguments):
    with pytest.raises(ValueError):  # noqa: PT011
        getattr(rng, name)(*arguments)


def test_a_loop_of_draws_is_planned_once(serve):
    server = serve()
    with td.connect(server.address):
        rng = td.random.default_rng(0)

        def misses_and_questions():
            for _ in range(20):
                float((rng.normal(size=99) * rng.integers(9, size=99)).sum())
            return metric(server, "tensord_cache_misses_total", "plans"), calls(server, "Explain")

        assert min(first := misses_and_questions()) > 0
        assert misses_and_questions() == first
