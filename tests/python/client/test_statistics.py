"""NumPy's histograms, quantiles and NaN-skipping functions, called as NumPy's are."""

import inspect

import numpy as np
import pytest

import tensord as td
from tensord import _histograms, _nan, _quantiles

from .checks import assert_same

pytestmark = [pytest.mark.usefixtures("client"), pytest.mark.filterwarnings("ignore")]

RNG = np.random.default_rng(0)
X = RNG.gamma(2, size=(4, 5, 6))
HOLES = np.where(RNG.random(X.shape) < 0.3, np.nan, X)
MASK = RNG.random((5, 6)) < 0.7
V, W = X.ravel(), RNG.random(X.size)
IDS = RNG.integers(0, 9, X.size)
POINTS = X.reshape(-1, 3)
CDF = {"method": "inverted_cdf"}

CALLS = [
    ("bincount", (IDS,), {}),
    ("bincount", (IDS, W, 20), {}),
    ("histogram", (X,), {}),
    ("histogram", (IDS, 4, (1, 7), True), {}),
    ("histogram", (X.astype("f4"), 7, (0.1, 3.3)), {}),
    ("histogram", (X.astype("f4"), 7, (np.float64(0.1), 3.3)), {}),
    ("histogram", (X, 7, (np.float32(0.1), np.float32(3.3))), {}),
    ("histogram", (V, [0, 1, 2, 5]), {"weights": W, "density": True}),
    ("histogram", (IDS, np.arange(5)), {"weights": IDS.astype("i2")}),
    *(("histogram_bin_edges", (x, name), {}) for name in _histograms._WIDTHS for x in (V, IDS)),
    ("histogram_bin_edges", (V, "auto", (1, 2)), {}),
    ("histogram_bin_edges", (V[:0], "fd"), {}),
    ("histogram2d", (V, W), {}),
    ("histogram2d", (V.astype("f4"), IDS, (3, 4), [(0.1, 3), (0, 6)], True, W), {}),
    ("histogram2d", (V, W, [0, 0.5, 1]), {}),
    ("histogramdd", (POINTS, (2, [0, 1, 9], 3)), {"density": True}),
    ("histogramdd", (V,), {}),
    ("digitize", (X, [0.5, 1, 3]), {}),
    ("digitize", (IDS, np.array([6, 3, 3, 1]), True), {}),
    ("quantile", (X, 0.3), {}),
    ("quantile", (X.astype("f4"), 0.3, 1), {}),
    ("quantile", (X.astype("f4"), [0.1, 0.9], (0, 2)), {"keepdims": True}),
    ("quantile", (V, [0, 0.4, 1]), {"weights": IDS, **CDF}),
    ("quantile", (X, 0.4, (2, 1)), {"weights": W[:30].reshape(6, 5), **CDF}),
    ("percentile", (HOLES, [10, 50], 0), {"weights": X, "keepdims": True, **CDF}),
    ("percentile", (IDS, 25), {"method": "lower"}),
    ("percentile", (IDS, np.array([25, 75])), {}),
    ("nanpercentile", (HOLES, 25, -1), {}),
    ("nanquantile", (HOLES, [0.2, 0.7], 2), {"weights": X, **CDF}),
    ("median", (X, (0, 1)), {}),
    ("nanmedian", (HOLES, 0), {"keepdims": True}),
    *((name, (HOLES, 2), {}) for name in _nan.__all__),
    *((name, (IDS,), {}) for name in _nan.__all__),
    ("nansum", (HOLES, 1, "f4"), {"initial": 2, "where": MASK}),
    ("nanprod", (HOLES, 1), {"initial": 2, "where": MASK}),
    ("nanmax", (HOLES, 0), {"initial": 1.5, "where": MASK}),
    ("nanmin", (X[:0], 0), {"initial": 1.5}),
    ("nanmean", (HOLES.astype("f4"), None, float), {"where": MASK}),
    ("nanvar", (HOLES, 0, None, None, 1, True), {}),
    ("nanstd", (HOLES, 2), {"mean": np.nanmean(HOLES, 2, keepdims=True), "correction": 1}),
    ("interp", (X.astype("f4"), [1, 2, 4], [3, 1, 2], -1), {}),
    ("interp", (2.5, np.float32([1, 2, 4]), [3, 1j, 2]), {}),
    ("interp", (X - 2, [1.5, -0.2, 0.4], [3, 1, 2]), {"period": 1}),
    ("frexp", (X,), {}),
    ("ldexp", (V, IDS), {}),
]


def assert_all_same(ours, theirs):
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_all_same(*pair)
    else:
        assert_same(ours, theirs, 1e-6 if theirs.dtype == "f4" else 1e-13)


@pytest.mark.parametrize("name, arguments, keywords", CALLS, ids=[call[0] for call in CALLS])
def test_results_are_numpys(name, arguments, keywords):
    want = getattr(np, name)(*arguments, **keywords)
    assert_all_same(getattr(td, name)(*arguments, **keywords), want)
    resident = (td.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments)
    assert_all_same(getattr(td, name)(*resident, **keywords), want)


def test_parameters_have_numpys_names_and_order():
    for name in *_histograms.__all__, *_nan.__all__, *_quantiles.__all__:
        ours, theirs = (inspect.signature(getattr(xp, name)).parameters for xp in (td, np))
        assert [(x.name, x.kind) for x in ours.values()] == [
            (x.name, x.kind) for x in theirs.values()
        ], name


def test_out_is_assigned_to():
    out = td.zeros((2, 5, 6))
    row = out[1]
    assert td.nanmedian(HOLES, 0, row) is row
    assert_same(out[1], np.nanmedian(HOLES, 0))
    with pytest.raises(ValueError, match="out has shape"):
        td.nansum(HOLES, out=out)


def test_a_given_extent_is_known_at_once():
    x, ids = td.asarray(V), td.asarray(IDS)
    explained = td.compile(
        lambda: (td.segment_mean(x, ids, 9), td.bincount(ids, length=12))
    ).explain()
    assert not explained.partial and [shape for _, shape in explained.outputs] == [(9,), (12,)]
    assert_same(td.segment_sum(x, ids), np.bincount(IDS, V))
    assert td.bincount([]).shape == (0,)


def test_operands_whose_shapes_depend_on_data():
    def results(xp, v, ids):
        few, their_ids = v[v > 1], ids[v > 1]
        return [
            xp.bincount(their_ids, few),
            xp.histogram(few, 5, weights=few),
            xp.histogram(v, xp.sort(few)),
            xp.nanquantile(few, [0.1, 0.5]),
            xp.nanargmax(few),
            xp.interp(v, xp.sort(few), few),
        ]

    assert_all_same(results(td, td.asarray(V), td.asarray(IDS)), results(np, V, IDS))


def test_accumulate_index_counts_repeats():
    assert td.accumulate_index(td.zeros(3), [0, 2, 0], 1.5).tolist() == [3, 0, 1.5]
    assert td.accumulate_index([[1, 2]], [1, 1], [5, 9], axis=1, combine="max").tolist() == [[1, 9]]


@pytest.mark.parametrize(
    "call",
    [
        lambda: td.percentile(V, 101),
        lambda: td.quantile(V, [0.5, np.nan]),
        lambda: td.quantile(V, 0.5, weights=W),
        lambda: td.quantile(V, 0.5, weights=-W, **CDF),
        lambda: td.histogram(V, [2, 1]),
        lambda: td.histogram(V, 3, (2, 1)),
        lambda: td.histogram(V, "best"),
        lambda: td.histogramdd(POINTS, (2, 2)),
        lambda: td.digitize(V, [1, 3, 2]),
        lambda: td.nanmax(V, where=V > 1),
        lambda: td.interp(V, [1], [1], period=0),
    ],
)
def test_bad_arguments_raise_at_their_line(call):
    with pytest.raises(ValueError):  # noqa: PT011
        call()
