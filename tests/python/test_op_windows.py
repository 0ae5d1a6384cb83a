"""Convolution, pooling, padding, resizing and attention: large sizes, edges and refusals."""

import time
from urllib.request import urlopen

import numpy as np
import pytest
from compare import assert_same
from op_rows import windows
from remote import Graph, RefusedError, Remote

pytestmark = pytest.mark.filterwarnings("ignore")
HUGE = 2**58


@pytest.fixture
def rng():
    return np.random.default_rng(18)


def whole(rng, *shape, dtype=np.float32):
    """Small whole numbers, so that any order of adding is exact."""
    x = rng.integers(-3, 4, shape)
    return (x + 1j * rng.integers(-3, 4, shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def assert_exact(remote, op, *operands, **attributes):
    got, want = (
        remote.one(op, *operands, **attributes),
        getattr(windows, op)(*operands, **attributes),
    )
    np.testing.assert_array_equal(
        got, want, f"{[x.shape for x in operands]}, {attributes}", strict=True
    )


def shape_only(*shape):
    """A graph, and the name of a float32 tensor in it that takes no memory."""
    graph = Graph()
    return graph, graph.add("broadcast_to", np.ones((), np.float32), shape=shape)


CONVOLUTIONS = {
    "many panels and tiles": ((3, 70, 9, 11), (140, 70, 3, 3), {"padding": 1}),
    "a stem": ((2, 3, 40, 37), (17, 3, 7, 7), {"stride": 2, "padding": 3}),
    "pointwise": ((2, 300, 21, 20), (20, 300, 1, 1), {}),
    "pointwise and strided": ((2, 9, 21, 40), (20, 9, 1, 1), {"stride": (2, 5)}),
    "depthwise": ((3, 20, 30, 29), (20, 1, 3, 3), {"padding": 1, "groups": 20}),
    "more taps than a panel": ((1, 2, 20, 40), (8, 2, 17, 18), {"padding": (0, 3)}),
    "many taps that share no rows": ((1, 2, 40, 60), (2, 2, 17, 17), {"stride": 17, "padding": 2}),
    "a short filter": ((1, 1, 5000), (1, 1, 5), {"padding": 4}),
    "a long filter": ((1, 1, 1500), (1, 1, 700), {"padding": 699}),
    "few lags": ((2, 1, 3000), (1, 1, 3000), {"padding": 5}),
    "a column": ((1, 1, 900, 1), (2, 1, 9, 1), {"padding": (4, 0)}),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_large_convolutions(remote, rng, case):
    images, kernels, attributes = CONVOLUTIONS[case]
    for dtype in [np.float32] if remote.target != "cpu" else [np.float32, np.complex128, np.int64]:
        operands = whole(rng, *images, dtype=dtype), whole(rng, *kernels, dtype=dtype)
        assert_exact(remote, "conv", *operands, **attributes)


def test_random_geometries(remote, rng):
    for _ in range(2 if remote.sampled else 150):
        axes = int(rng.integers(1, 4))
        groups, channels, filters = map(int, rng.integers(1, [3, 4, 7]))
        window, stride, dilation = rng.integers(1, [[6], [5], [4]], (3, axes))
        padding = rng.integers(0, 4, (axes, 2))
        span = (window - 1) * dilation + 1
        steps = {"stride": stride.tolist(), "dilation": dilation.tolist()}
        steps["padding"] = padding.ravel().tolist()
        extents = np.maximum(span - padding.sum(1), 1) + rng.integers(0, 6, axes)
        x = whole(rng, 2, groups * channels, *extents)
        weight = whole(rng, groups * filters, channels, *window)
        assert_exact(remote, "conv", x, weight, groups=groups, **steps)
        pooling = {"window": window.tolist(), "ceil_mode": bool(rng.integers(2)), **steps}
        assert_exact(remote, "max_pool", x, **pooling)
        assert_exact(remote, "avg_pool", x, count_include_pad=bool(rng.integers(2)), **pooling)

        x = whole(rng, 2, groups * filters, *rng.integers(1, 5, axes) + (span < 7) * 6)
        added = rng.integers(0, 3, axes).tolist()
        assert_exact(
            remote, "conv_transpose", x, weight, groups=groups, output_padding=added, **steps
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_geometries_with_many_filters(cpu, rng, dtype):
    for _ in range(60):
        axes, groups, batch = map(int, rng.integers(1, [4, 3, 4]))
        window, stride, dilation = rng.integers(1, [[4], [4], [3]], (3, axes))
        padding = rng.integers(0, 3, (axes, 2))
        extents = (window - 1) * dilation + rng.integers(1, 40 // axes**2 + 1, axes)
        channels, filters = int(rng.integers(300, 600) // window.prod()), int(rng.choice([16, 48]))
        images = whole(rng, batch, groups * channels, *extents, dtype=dtype)
        kernels = whole(rng, groups * filters, channels, *window, dtype=dtype)
        steps = {"stride": stride.tolist(), "dilation": dilation.tolist(), "groups": groups}
        steps["padding"] = padding.ravel().tolist()
        want = windows.conv(images, kernels, **steps)
        graph = Graph()
        cpu.store("kernels", "copy", kernels)
        result = graph.add("conv", graph.strided(images), graph.input("kernels"), **steps)
        for _ in range(3):  # From the second on, the kernels are packed.
            assert_same(cpu.run(graph, [result])[0], want)
        if groups == 1:
            small, steps = want[:, :, :3], {"stride": steps["stride"]}
            assert_exact(cpu, "conv_transpose", small, kernels[:, :16].copy(), **steps)


@pytest.mark.parametrize("filters", [2, 8, 16])
def test_long_sums_are_added_in_blocks(cpu, filters):
    # Added one by one, these terms would come to a hundredth too much.
    x, weight = np.full((1, 1024, 1026), 0.1, np.float32), np.ones((filters, 1024, 1024), bool)
    np.testing.assert_allclose(
        cpu.one("conv", x, weight), np.full((1, filters, 3), 2**20 / 10), 5e-4
    )


def test_a_strided_transpose_multiplies_no_zeros(remote):
    x, weight = np.ones((1, 1, 4), np.float32), np.array([[[1, np.inf, 2]]], np.float32)
    assert_exact(remote, "conv_transpose", x, weight, stride=2)


@pytest.mark.parametrize("window, stride", [(9, 1), (64, 1), (700, 1), (700, 7), (700, 350)])
def test_long_pooling_windows(cpu, rng, window, stride):
    x = rng.integers(-9999, 9999, (1, 2, 2500)).astype(np.float32)
    x[0, 1, 2000] = np.nan
    for op in "max_pool", "avg_pool":
        assert_exact(cpu, op, x, window=window, stride=stride, dilation=2, padding=3)


def test_plans_stay_small_for_huge_windows(cpu):
    for op, stride in ("max_pool", 1), ("avg_pool", 2**20), ("conv_transpose", 2**20 - 1):
        graph, x = shape_only(1, 1, 2**26)
        if op == "conv_transpose":
            result = graph.add(op, x, x, stride=stride)
        else:
            result = graph.add(op, x, window=2**25 - 1, stride=stride)
        assert 0 < len(cpu.explain(graph, [result]).steps) < 20


def test_huge_steps_over_small_tensors(remote, rng):
    x, weight = whole(rng, 1, 2, 3, 4), whole(rng, 9, 2, 1, 3)
    got = remote.one("conv", x, weight, stride=(HUGE, HUGE), padding=HUGE, dilation=(HUGE, 1))
    want = np.zeros((1, 9, 3, 3), np.float32)
    want[:, :, 1, 1] = windows.conv(x, weight)[:, :, 0, 0]
    np.testing.assert_array_equal(got, want)


def test_resizing_spreads_nan_only_where_it_has_weight(remote):
    x = np.array([0, 2, np.nan, 6, np.inf], np.float32)
    got = remote.one("resize", x, size=9, mode="linear", coordinates="align_corners")
    assert_same(got, np.array([0, 1, 2, np.nan, np.nan, np.nan, 6, np.inf, np.inf], np.float32))


def test_resizing_stays_in_bounds_whatever_the_scales(cpu):
    for scale in 0.0, -1.0, np.nan, np.inf, 1e-300:
        for mode in "nearest", "cubic":
            got = cpu.one("resize", np.ones(5), np.array([scale]), size=3, mode=mode)
            assert got.shape == (3,) and (mode == "cubic" or (got == 1).all())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("over", "under"), [(1, 5), (1, 3), (2, 3), (11, 10), (8, 5)])
def test_the_rounding_of_a_scale_moves_no_sample(remote, dtype, over, under):
    size, how = 120 * over // under, {"coordinates": "asymmetric", "rounding": "floor"}
    got = remote.one("resize", np.arange(120), np.array([over / under], dtype), size=size, **how)
    assert_same(got, np.arange(size) * under // over)


def test_resize_adds_its_shifts_to_the_places(cpu):
    x = np.arange(12.0).reshape(3, 4)
    got = cpu.one("resize", x, None, np.array([0, 0.25]), size=(3, 4), mode="linear")
    assert_same(got, x + [0.25, 0.25, 0.25, 0])


def test_resized_integers_round_and_saturate(cpu):
    x = np.array([0, 0, 255, 255], np.uint8)
    got = cpu.one("resize", x, size=8, mode="cubic")
    assert_same(got, windows.resize(x, size=8, mode="cubic"))
    assert (got.min(), got.max()) == (0, 255)


@pytest.mark.parametrize("kind", ["plain", "causal", "bool", "additive", "wide"])
def test_attention_over_many_blocks(remote, rng, kind):
    depth, width = (300, 270) if kind == "wide" else (22, 19)
    shapes = (2, 300, depth), (530, depth), (2, 530, width)
    # Later keys score ever higher, so the sums are scaled down again and again.
    query, key, value = (rng.normal(size=shape) for shape in shapes)
    key *= np.linspace(0.5, 3, 530)[:, None]
    operands = [query[:, :70] if kind == "wide" else query, key, value]
    if kind in ("bool", "additive"):
        mask = rng.random((300, 530)) < 0.7
        mask[:100, :400] = mask[7] = False
        operands.append(mask if kind == "bool" else np.where(mask, mask.cumsum(1) / 99, -np.inf))
    for dtype, error in [(np.float32, 2e-5), (np.float64, 1e-13)][: 1 if remote.sampled else 2]:
        given = [x if x.dtype == bool else x.astype(dtype) for x in operands]
        exact = [x if x.dtype == bool else x.astype(np.float64) for x in given]
        got = remote.one("attention", *given, causal=kind == "causal")
        np.testing.assert_allclose(
            got, windows.attention(*exact, causal=kind == "causal"), 0, error
        )
        assert len(given) == 3 or not got[:, 7].any()


def test_attention_with_extreme_scores(remote):
    query = np.array([[1e30], [-1e30], [np.nan], [1], [1]], np.float32)
    key = np.array([[1], [2], [np.nan]], np.float32)
    value = np.array([[10], [20], [40]], np.float32)
    mask = np.array([[1, 1, 0]] * 3 + [[1, 0, 0], [1, 1, 1]], bool)
    got = remote.one("attention", query, key, value, mask)
    assert_same(got[:, 0], np.array([20, 10, np.nan, 10, np.nan], np.float32))


def test_attention_never_holds_all_scores(cpu):
    graph, x = shape_only(1 << 20, 4)
    mask = graph.add("broadcast_to", np.ones((), np.float16), shape=(1 << 20, 1 << 20))
    assert cpu.explain(graph, [graph.add("attention", x, x, x, mask)]).peak_bytes < 17 << 20


@pytest.mark.parametrize("op", ["conv", "attention"])
def test_long_kernels_can_be_cancelled(serve, op):
    server = serve()
    graph, x = shape_only(1, 1, 1 << 22) if op == "conv" else shape_only(1 << 22, 8)
    result = graph.add(op, x, x, padding=1 << 21) if op == "conv" else graph.add(op, x, x, x)
    with pytest.raises(RefusedError, match="DEADLINE"):
        Remote(server.address, "cpu").call("Run", 0.3, **graph.request([graph.add("max", result)]))
    deadline = time.monotonic() + 30  # The whole kernel would take far longer.
    while b"\ntensord_running_calls 0\n" not in urlopen(f"http://{server.metrics}/metrics").read():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_results_do_not_depend_on_the_threads(cpu, serve, rng):
    alone = Remote(serve("--threads=1").address, "cpu")
    x = rng.normal(size=(4, 40, 30, 30)).astype(np.float32)
    weight = rng.normal(size=(150, 40, 3, 3)).astype(np.float32)
    rows = x.reshape(4, 600, 60)
    for op, operands in ("conv", (x, weight)), ("attention", (rows, rows, rows)):
        assert_same(alone.one(op, *operands), cpu.one(op, *operands))


def ones(*shape):
    return np.ones(shape, np.float32)


IMAGE, KERNEL = ones(1, 2, 5), ones(4, 2, 3)
REFUSALS = [
    ("conv", [ones(2, 5), ones(4, 5)], {}, "SHAPE.*1 to 3 extents"),
    ("conv", [ones(*[1] * 32)] * 2, {}, "SHAPE.*1 to 3 extents"),
    ("conv", [ones(), ones()], {}, "SHAPE.*are not"),
    ("conv", [IMAGE, ones(4, 3, 3)], {}, r"SHAPE.*\[filters, channels / groups, window\]"),
    ("conv", [IMAGE, ones(3, 1, 3)], {"groups": 2}, "SHAPE.*for 2 groups"),
    ("conv", [IMAGE, KERNEL], {"groups": 0}, "VALUE.*groups must be 1 or more"),
    ("conv", [IMAGE, KERNEL, ones(2)], {}, r"SHAPE.*bias must have the shape \[4\]"),
    ("conv", [IMAGE, ones(4, 2, 6)], {}, "SHAPE.*spans 6 does not fit axis 2"),
    ("conv", [IMAGE, ones(4, 2, 0)], {}, "VALUE.*the window must be from 1"),
    ("conv", [IMAGE, KERNEL], {"stride": 0}, "VALUE.*stride must be from 1"),
    ("conv", [IMAGE, KERNEL], {"stride": (1, 1)}, "VALUE.*one for each of 1 spatial axis"),
    ("conv", [IMAGE, KERNEL], {"padding": -1}, "VALUE.*padding must be from 0"),
    ("conv", [IMAGE, KERNEL], {"padding": HUGE}, "SHAPE.*too large"),
    ("conv", [IMAGE, KERNEL], {"padding": HUGE // 16}, r"SHAPE.*2\^58 multiplications"),
    ("conv", [IMAGE, KERNEL], {"dilation": HUGE}, r"VALUE.*spans more than 2\^58"),
    ("conv_transpose", [IMAGE, KERNEL], {}, r"SHAPE.*\[channels, filters / groups, window\]"),
    ("conv_transpose", [IMAGE, ones(2, 1, 3)], {"padding": 4}, "SHAPE.*extent below 0"),
    ("conv_transpose", [IMAGE, ones(2, 1, 3)], {"stride": HUGE}, r"SHAPE.*above 2\^58"),
    ("max_pool", [IMAGE], {"window": ()}, "VALUE.*one entry"),
    ("avg_pool", [IMAGE], {"window": 2**63 - 1}, "VALUE.*the window must be"),
    ("avg_pool", [IMAGE], {"window": HUGE, "padding": HUGE}, "SHAPE.*too large"),
    ("pad", [IMAGE], {"pad_width": (1, 2, 3)}, "VALUE.*two for each axis"),
    ("pad", [IMAGE], {"pad_width": -1}, "VALUE.*pad_width must be from 0"),
    ("pad", [IMAGE], {"pad_width": 2**30, "mode": "wrap"}, "SHAPE.*too large"),
    ("pad", [IMAGE], {"pad_width": 1, "mode": "mean"}, "VALUE.*one of constant, edge"),
    ("pad", [ones(0)], {"pad_width": 1, "mode": "edge"}, "SHAPE.*can extend axis 0"),
    ("pad", [IMAGE, 1], {"pad_width": 1, "mode": "edge"}, "VALUE.*takes constant_values"),
    ("pad", [IMAGE, ones(2)], {"pad_width": 1}, "SHAPE.*one number"),
    ("pad", [np.ones(2, np.uint8), 300], {"pad_width": 1}, "300"),
    ("resize", [IMAGE], {"size": (1, 1, 1, 1)}, "INDEX.*out of range"),
    ("resize", [IMAGE], {"size": (2, 2), "axes": 0}, "VALUE.*differ in length"),
    ("resize", [IMAGE], {"size": (HUGE, HUGE)}, "SHAPE.*too large"),
    ("resize", [IMAGE, ones(2)], {"size": 2}, r"SHAPE.*scales must be real and of shape \[1\]"),
    ("resize", [ones(0)], {"size": 2}, "SHAPE.*no elements"),
    ("resize", [IMAGE], {"size": 2, "antialias": True}, "VALUE.*antialias needs"),
    ("attention", [ones(3)] * 3, {}, "SHAPE.*rank 2 or more"),
    ("attention", [ones(2, 3), ones(4, 3), ones(5, 3)], {}, "SHAPE.*must have the shapes"),
    ("attention", [ones(2, 1, 1), ones(3, 1, 1), ones(1, 1)], {}, "SHAPE.*the batch axes"),
    ("attention", [ones(2, 2)] * 3 + [ones(3)], {}, "SHAPE.*mask: cannot broadcast"),
    ("attention", [ones(2, 2)] * 3 + [np.ones(2, int)], {}, "DTYPE.*bool or a real float"),
]


@pytest.mark.parametrize("op, operands, attributes, message", REFUSALS, ids=range(len(REFUSALS)))
def test_refusals(cpu, op, operands, attributes, message):
    with pytest.raises(RefusedError, match=message):
        cpu.one(op, *operands, **attributes)
