"""Fourier transforms: every kind of length, long ones, their memory and their refusals."""

import numpy as np
import pytest
from compare import assert_same, ordinary, widen
from remote import BUILD, Graph, RefusedError, Remote

PRECISIONS = pytest.mark.parametrize("part", [np.float32, np.float64])
KINDS = "fft", "ifft", "rfft", "irfft"


def signal(op, part, shape):
    dtype = np.dtype(part) if op == "rfft" else np.result_type(part, 1j)
    return ordinary(np.random.default_rng(0), dtype, shape)


def assert_accurate(got, want, n):
    """The bound of docs/fft.md."""
    assert got.shape == want.shape
    bound = (1 + np.log2(n) / 3) * np.finfo(got.dtype).eps
    assert np.linalg.norm(got - want) <= bound * np.linalg.norm(want)


def check(remote, op, part, outer, n, inner):
    x = signal(op, part, (outer, n // 2 + 1 if op == "irfft" else n, inner))
    got = remote.one(op, x, n=n, axis=1)
    assert got.real.dtype == part
    precise = widen(x) if part == np.float64 else x.astype(np.result_type(x, float))
    assert_accurate(got, getattr(np.fft, op)(precise, n, 1), n)


@PRECISIONS
@pytest.mark.parametrize("op", KINDS)
def test_each_short_length(remote, op, part):
    lengths = [*range(1, 50), 64, 121, 127, 128, 131, 254, 262, 343, 360, 512, 625, 1001]
    for n in [2, 7, 12] if remote.sampled else lengths:
        check(remote, op, part, 11, n, 1)


@PRECISIONS
@pytest.mark.parametrize(
    "op, outer, n, inner",
    [
        # Lines side by side, in bands that are whole, partly filled, or from two places.
        ("fft", 3, 60, 131),
        ("ifft", 70, 16, 3),
        ("fft", 2, 131, 37),
        ("ifft", 40, 137, 2),
        ("rfft", 2, 30, 19),
        ("irfft", 2, 15, 19),
        # Several slabs, of which the last is short.
        ("rfft", 1001, 64, 1),
        ("irfft", 101, 262, 1),
        ("rfft", 101, 139, 1),
        # The longest single sweep, and two sweeps.
        ("fft", 3, 4096, 1),
        ("ifft", 3, 4100, 1),
        ("fft", 1, 127 * 113, 3),
        ("ifft", 1, 4224, 35),
        ("rfft", 2, 44100, 1),
        ("irfft", 2, 2**14, 1),
        ("irfft", 2, 3**8, 1),
        ("rfft", 2, 2 * 4099, 1),
        # Slabs that the threads share.
        ("fft", 1, 2**17 + 2**13, 1),
        ("ifft", 1, 16411, 5),
        ("irfft", 1, 65537, 1),
    ],
)
def test_each_way_to_cut_the_work(remote, op, part, outer, n, inner):
    if n > 200 and remote.target == "emulator":
        pytest.skip("the emulator's transforms take quadratic time")
    check(remote, op, part, outer, n, inner)


@pytest.mark.parametrize("n", [2**24 + 2**20, 67 * 71 * 73, 300_007])
def test_a_long_transform_of_three_impulses(cpu, n):
    """The first two lengths take three sweeps. Only some terms leave the server."""
    rng = np.random.default_rng(0)
    places, terms = rng.choice(n, 3, replace=False), rng.integers(0, n, 3000)
    heights = signal("fft", np.float32, 3)
    graph = Graph()
    zeros = graph.add("zeros", shape=[n], dtype=heights.dtype)
    spectrum = graph.add("fft", graph.add("update_index", zeros, places, heights))
    (got,) = cpu.run(graph, [graph.add("take", spectrum, terms)])
    assert_accurate(got, np.exp(-2j * np.pi * (np.outer(terms, places) % n) / n) @ heights, n)


@pytest.mark.parametrize("op", KINDS)
@pytest.mark.parametrize("n", [16, 15, 262, 8200])
def test_a_line_has_the_same_bits_beside_any_others(cpu, op, n):
    x = signal(op, np.float32, (19, n))
    x[4, 1], x[6] = np.nan, np.inf
    alone = cpu.one(op, x[5], n=n)
    assert np.isfinite(alone).all()
    assert_same(cpu.one(op, x, n=n)[5], alone)
    assert_same(cpu.one(op, x.T, n=n, axis=0)[:, 5], alone)
    assert not np.isfinite(cpu.one(op, x[4], n=n)).any()


def test_the_number_of_threads_changes_no_bit(serve):
    one, three = (Remote(serve(f"--threads={n}").address, "cpu") for n in (1, 3))
    for shape in (1, 2**19), (1, 70001), (300, 1000):
        x = signal("rfft", np.float32, shape)
        assert_same(one.one("rfft", x), three.one("rfft", x))


@pytest.mark.parametrize("n", [6, 7])
def test_a_real_signals_spectrum_is_only_read_and_its_ends_count_as_real(remote, n):
    x = signal("irfft", np.float64, (3, 4))
    remote.store("spectrum", "identity", x)
    assert_accurate(
        remote.one("irfft", "spectrum", n=n, norm="forward"), np.fft.irfft(widen(x), n) * n, n
    )
    assert_same(remote.download("spectrum"), x)


def test_small_whole_numbers_stay_exact(cpu):
    assert cpu.one("fft", np.array([1, 2, 3, 4])).tolist() == [10, -2 + 2j, -2, -2 - 2j]
    assert cpu.one("rfft", np.ones(8)).tolist() == [8, 0, 0, 0, 0]
    assert cpu.one("irfft", np.array([10, -2 + 2j, -2])).tolist() == [1, 2, 3, 4]


def test_minus_one_in_s_takes_the_whole_axis(cpu):
    x = signal("fft", np.float64, (3, 5))
    assert_same(cpu.one("fftn", x, s=(-1, 4)), cpu.one("fftn", x, s=(3, 4)))
    assert_same(cpu.one("irfftn", x, s=(-1, -1)), cpu.one("irfftn", x))
    assert_same(cpu.one("fftn", x.real, axes=()), x.real + 0j)


@pytest.mark.parametrize(
    "n, least, most", [(2**20, 2, 2.01), (2**44, 2, 2.01), (1_000_003, 9, 9.5), (2**44 + 7, 9, 9.5)]
)
def test_the_plan_shows_the_tables_and_buffers(cpu, n, least, most):
    graph = Graph()
    x = graph.add("ones", shape=[n], dtype=np.dtype(complex))
    assert least <= cpu.explain(graph, [graph.add("fft", x)]).peak_bytes / (16 * n) <= most


def test_a_workspace_counts_against_the_memory_limit(serve):
    small = Remote(serve("--memory-limit=64MiB").address, "cpu")
    small.store("smooth", "fft", np.ones(1, np.float32), n=2**20)
    with pytest.raises(RefusedError, match="OUT_OF_MEMORY"):
        small.store("prime", "fft", np.ones(1, np.float32), n=2**20 - 3)


def test_cuffts_plans_are_reused_and_bounded(serve, tmp_path):
    if not (BUILD / "emulator").exists():
        pytest.skip("built without the CUDA emulator")
    log = tmp_path / "plans"
    variables = {"LD_LIBRARY_PATH": str(BUILD / "emulator"), "EMULATOR_PLAN_LOG": str(log)}
    gpu = Remote(serve(CUDA_VISIBLE_DEVICES="0", **variables).address, "cuda")
    x = signal("fft", np.float64, 8)
    gpu.one("ifft", gpu.one("fft", x), norm="forward")
    assert log.read_text().split() == ["made"]
    # In one graph, so that plans are evicted while their work is still queued.
    graph = Graph()
    lines = [signal("fft", np.float64, n) for n in range(9, 99)]
    results = gpu.run(graph, [graph.add("fft", graph.input(x)) for x in lines])
    for got, x in zip(results, lines, strict=True):
        assert_accurate(got, np.fft.fft(widen(x)), len(x))
    events = log.read_text().split()
    assert 0 < events.count("made") - events.count("destroyed") <= 64


@pytest.mark.parametrize(
    "op, shape, attributes, message",
    [
        ("fft", (), {}, "INDEX: fft: axis -1 is out of range"),
        ("fft", (0,), {}, "VALUE: .* from 1 to 2\\^48 points, not 0"),
        ("irfft", (1,), {}, "VALUE: .* points, not 0"),
        ("ifft", (4,), {"n": -1}, "VALUE: .* points, not -1"),
        ("rfft", (4,), {"n": 2**63 - 1}, "LIMIT: .* from 1 to 2\\^48 points"),
        ("rfft", (4,), {"n": 2**48 - 59}, "OUT_OF_MEMORY"),
        ("fftn", (2, 2), {"s": (2**40, 2**40)}, "SHAPE: .* too large"),
        ("irfftn", (2, 2), {"s": (2**29, 2**30 - 2)}, "SHAPE: .* too large"),
        ("fft", (4,), {"norm": "unit"}, 'VALUE: fft: norm must be .*, not "unit"'),
        ("fftn", (2, 2), {"s": (2,), "axes": (0, 1)}, "VALUE: .* differ in length"),
        ("fftn", (2, 2), {"s": (2, 2, 2)}, "INDEX: .* out of range"),
        ("fftn", (2, 2), {"axes": (0, -2)}, "VALUE: .* repeated"),
        ("rfftn", (2, 2), {"axes": ()}, "VALUE: .* at least one axis"),
        ("fftshift", (2,), {"axes": 1}, "INDEX: fftshift: axis 1 is out of range"),
        ("fftfreq", None, {"n": 0}, "VALUE: fftfreq: n must be at least 1"),
        ("rfftfreq", None, {"n": 2**63 - 1}, "SHAPE: .* too large"),
    ],
)
def test_refusals(cpu, op, shape, attributes, message):
    with pytest.raises(RefusedError, match=message):
        cpu.store("refused", op, *([] if shape is None else [np.ones(shape)]), **attributes)
