"""Views and scalars mean what they mean in NumPy."""

import math
import pickle

import numpy as np
import pytest
import scipy.signal

import tensord as td

from .checks import assert_same


@pytest.fixture(autouse=True, params=["lazy", "eager"])
def client(request, address):
    with td.connect(address, eager=request.param == "eager") as connected:
        yield connected


@pytest.mark.parametrize(
    "code",
    [
        "row = a[0]; row += 1",
        "for row in a: row *= 2",
        "a[0][1] = 5",
        "a.T[0] = 1",
        "a.reshape(-1)[3] = 0",
        "c = a[0]; a += 1",
        "c = a.T.reshape(-1); c[0] = 7",
        "c = a[1, 2]; a += 1",
        "c = a[[0, 1]]; c += 1",
        "c = a[xp.argmax(a[:, 0])]; c -= 4",
        "a[1:] = a[:-1]",
        "a[:, :3] += a[:, :3].T",
        "a[0], a[1] = a[1], a[0]",
        "a[:, ::-1][a > 4] = 0",
        "a[1:][:, [0, 2]] = -1",
        "xp.unstack(a, axis=1)[2][:] = 9",
        "c = xp.broadcast_to(a[1], (2, 4)); a[1] = 0",
        "c = xp.broadcast_arrays(a[:1], a); a *= 3; c = c[0]",
        "c = a.reshape(-1)[1:11].reshape(2, 5)[:, 1:4]; c *= -1",
        "c = a[1, 2, ...]; c += 1",
        "c = a.sum(); d = c; d += 1",
        "c = xp.asarray(a.sum()); d = c; d += 1",
        "c = a[0, 0]; c[None][0] = 5",
        "c = xp.sum(a > 2); c /= 2",
        "a[xp.argmax(a[:, 0]), 1:] = 7; a[xp.argmin(a[:, 0])] += 1",
        "c = xp.full_like(a, a.max()); c += xp.asarray([a[0], a[1], a[0]])",
    ],
)
def test_a_program_leaves_what_it_leaves_in_numpy(code):
    def result(xp):
        names = {"xp": xp, "a": xp.reshape(xp.arange(12.0), (3, 4)), "c": xp.zeros(1)}
        exec(code, names)
        return names["a"], names["c"]

    for ours, expected in zip(result(td), result(np), strict=True):
        assert_same(ours, expected)


def random_key(rng, shape):
    def entry(extent):
        start, stop = (int(n) for n in rng.integers(-extent - 1, extent + 2, 2))
        choices = [slice(None), slice(start, None), slice(None, stop), slice(start, None, -2)]
        choices += [slice(None, None, 2), slice(None, None, -1), int(rng.integers(max(extent, 1)))]
        return choices[rng.integers(len(choices) - (extent == 0))]

    key = [entry(extent) for extent in shape[: rng.integers(len(shape) + 1)]]
    key.insert(rng.integers(len(key) + 1), None) if rng.random() < 0.1 else None
    return (*key, ...)


def random_shape(rng, size):
    shape = []
    while size > 1 and len(shape) < 3:
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


def random_statement(rng, arrays):
    """It uses x and y, and may define z."""
    x, y = (arrays[i] for i in rng.integers(len(arrays), size=2))
    key = random_key(rng, x.shape)
    same_size = f"y.copy().reshape({x.shape})" if y.size == x.size else "y.sum() % 7"
    choices = [
        f"z = x[{key}]",
        f"z = x[{key}]",
        f"z = x.reshape({random_shape(rng, x.size)})",
        f"z = xp.permute_dims(x, {rng.permutation(x.ndim).tolist()})",
        "z = xp.flip(x)",
        "z = xp.squeeze(x, None)",
        "z = x.copy()",
        f"x[{key}] = {rng.integers(99)}",
        f"x[{key}] += y.sum() % 5",
        f"x[...] = {same_size}",
        "x[...] = y" if x.shape == y.shape else "x -= xp.flip(x)",
        "x[x % 3 == 0] = 1",
        "x[[0, -1]] += 2" if x.size and x.ndim else "x *= 2",
    ]
    return choices[rng.integers(len(choices))], *(
        next(i for i, each in enumerate(arrays) if each is chosen) for chosen in (x, y)
    )


def run_random_program(seed, xp, first):
    """Returns every array that it has made, and what it has read on the way."""
    rng = np.random.default_rng(seed)
    arrays, read = [first], []
    for _ in range(25):
        statement, x, y = random_statement(rng, arrays)
        names = {"xp": xp, "x": arrays[x], "y": arrays[y]}
        exec(statement, names)
        if "z" in names:
            # NumPy gives a scalar for some functions of an array with no axes.
            arrays += [names["z"]] if names["z"].ndim else []
        if rng.random() < 0.15:
            chosen = arrays[rng.integers(len(arrays))]
            read.append(int(chosen.sum()) if rng.random() < 0.5 else chosen.tolist())
            read += [int(chosen[(-1,) * chosen.ndim])] if chosen.size else []
    return arrays, read


@pytest.mark.parametrize("shape", [(24,), (4, 6), (3, 4, 5), (30, 40)], ids=str)
def test_random_programs_of_views_updates_and_reads(shape):
    start = np.arange(math.prod(shape)).reshape(shape)
    for seed in range(20):
        expected, expected_reads = run_random_program(seed, np, start.copy())
        arrays, reads = run_random_program(seed, td, td.asarray(start))
        assert reads == expected_reads, seed
        if seed % 5 == 0:
            compiled = td.compile(lambda x, seed=seed: run_random_program(seed, td, x.copy())[0])
            arrays, expected = arrays + compiled(start), expected * 2
        for ours, theirs in zip(arrays, expected, strict=True):
            assert_same(ours, theirs)


def test_a_write_through_a_view_needs_no_second_copy(serve, client):
    with td.connect(serve("--memory-limit=12MiB").address, eager=client._session.eager):
        a = td.zeros((1024, 1024))
        td.synchronize()
        rows, columns = list(a[:3]), a.T
        for row in rows:
            row += 1
        columns[5] = 2
        a[5:7] = a[1:3]
        a.reshape(-1)[3] = 9
        a[:, 1:] *= 2
        assert a[:, 5].sum() == 4096 and rows[0].sum() == 2 * 1021 + 1 + 4 + 18


def test_a_broadcast_is_read_only():
    wide = td.broadcast_to(td.zeros(3), (2, 3))
    for code in "x[0] = 1", "x += 1", "x[0][1] = 1", "x.T[x.T > 0] = 1":
        with pytest.raises(ValueError, match="read-only"):
            exec(code, {"x": wide})
    copied = wide.copy()
    copied[0] = 1
    assert copied.sum() == 3 and not wide.any()


def test_a_scalar_is_a_value():
    total, history = 0, []
    for x in td.arange(4.0):
        total += x
        history.append(total)
    assert history == [0, 1, 3, 6]
    assert {3: "found"}[td.arange(3).sum()] == "found" and len({total, history[3], 6}) == 1
    two = td.arange(3).max()
    assert ([0] * two, two * (1,), math.trunc(total / 4)) == ([0, 0], (1, 1), 1)
    assert f"{total} {total:.2f}" == "6.0 6.00" and "abc"[td.arange(3).max()] == "c"
    for same in total.copy(), total.astype(td.int8), pickle.loads(pickle.dumps(total)):
        assert hash(same) == hash(td.compile(td.abs)(same)) == hash(6)
    with pytest.raises(TypeError, match="unhashable"):
        hash(td.zeros(()))


@pytest.mark.parametrize(
    "code",
    [
        "np.asarray(x)[0] = 9",
        "np.asarray(x[0])[0] = 9",
        "np.from_dlpack(x)[0] = 9",
        "np.atleast_1d(np.asarray(x))[0] = 9",
    ],
)
def test_a_write_that_cannot_reach_the_server_raises(code):
    with pytest.raises((TypeError, ValueError, AttributeError)):
        exec(code, {"np": np, "x": td.zeros((2, 2))})


@pytest.mark.parametrize(
    "code",
    [
        "np.copyto(x, 9)",
        "np.fill_diagonal(x, 9)",
        "np.put(x, 0, 9)",
        "np.ravel(x)[0] = 9",
        "np.nan_to_num(x, copy=False)",
        "np.add.at(x, 0, 1)",
        "np.transpose(x)[1] = 9",
    ],
)
def test_a_write_through_numpys_functions_reaches_the_server(code):
    expected = np.array([[1, np.nan], [2, 3]])
    ours = td.asarray(expected)
    for x in ours, expected:
        exec(code, {"np": np, "x": x})
    assert_same(ours, expected)


def test_a_copy_on_the_host_can_be_written():
    x = td.zeros(2)
    for fetched in np.array(x), np.asarray(x, np.float32), np.from_dlpack(x, copy=True):
        fetched[0] = 9
    assert not x.any()


def test_scipy_adds_through_views():
    got = scipy.signal.oaconvolve(td.ones(2048), td.ones(9))
    assert_same(got, np.convolve(np.ones(2048), np.ones(9)), 1e-12)
