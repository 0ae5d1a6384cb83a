"""Every op that the server lists, in every dtype that it lists, against op_table."""

import random
import zlib

import numpy as np
import pytest
import sample
from compare import assert_close, assert_same, is_inexact, widen
from op_calls import Maker
from op_table import TABLE
from remote import BFLOAT16, DTYPES, Graph, RefusedError

pytestmark = pytest.mark.filterwarnings("ignore")
FLOAT16 = np.dtype(np.float16)


def results_of(function, operands, attributes):
    results = function(*operands, **attributes)
    return [np.asarray(x) for x in (results if isinstance(results, tuple | list) else [results])]


def converted(operands, convert):
    return [convert(x) if isinstance(x, np.ndarray) else x for x in operands]


def check_against_numpy(row, got, operands, attributes):
    # NumPy's rules do not know bfloat16, so float16 stands in where only the dtype is wanted.
    has_bfloat16 = any(getattr(x, "dtype", None) == BFLOAT16 for x in operands)
    plain = converted(operands, lambda x: x.astype(FLOAT16) if x.dtype == BFLOAT16 else x)
    typical = results_of(row.reference, plain, attributes)
    dtypes = [x.dtype for x in typical]
    assert [x.dtype for x in got] == [
        BFLOAT16 if has_bfloat16 and x == FLOAT16 else x for x in dtypes
    ]
    if row.check:
        assert [x.shape for x in got] == [x.shape for x in typical]
        return row.check(got, operands, attributes)
    if row.ulps == 0:
        for ours, theirs in zip(got, results_of(row.reference, operands, attributes), strict=True):
            assert_same(ours, theirs.astype(ours.dtype))
        return
    (result,) = got
    if is_inexact(result.dtype):
        operands = converted(
            operands, lambda x: x if is_inexact(x.dtype) else x.astype(result.dtype)
        )
    (want,) = results_of(row.reference, converted(operands, widen), attributes)
    assert_close(result, want, tolerance(row, result, operands), row.floor, operands)


def tolerance(row, result, operands):
    if any(np.iscomplexobj(x) for x in (result, *operands)):
        return row.complex_ulps
    return min(row.ulps, 1) if result.itemsize == 2 else row.ulps


def check_call(remote, op, operands, attributes, viewed):
    row = TABLE[op]
    eager = remote.all(op, *operands, **attributes)
    check_against_numpy(row, eager, operands, attributes)
    if not eager or not viewed:
        return eager
    graph = Graph()
    names = graph.add(op, *map(graph.strided, operands), results=len(eager), **attributes)
    results = remote.run(graph, names)
    if row.follows_layout:
        check_against_numpy(row, results, operands, attributes)
    else:
        for result, alone in zip(results, eager, strict=True):
            assert_same(result, alone)
    return eager


@pytest.fixture(scope="module")
def listed(cpu):
    return {op.name: [DTYPES[x - 1] for x in op.dtypes] for op in cpu.call("ListOps").ops}


def test_every_op_has_a_row(listed):
    assert sorted([*TABLE, "call"]) == list(listed)  # test_models.py has that one.


@pytest.mark.parametrize("op", TABLE)
def test_op(remote, cpu, listed, op):
    seed = zlib.crc32(op.encode())
    sampler = random.Random(f"{sample.SEED} {op}")
    dtypes = [sampler.choice(listed[op])] if remote.sampled else listed[op]
    viewed = not remote.sampled or sampler.random() < 0.2
    for dtype in dtypes:
        calls = list(TABLE[op].calls(Maker(np.random.default_rng(seed), dtype)))
        assert calls
        for operands, attributes in calls[:1] if remote.sampled else calls:
            try:
                results = check_call(remote, op, operands, attributes, viewed)
                if remote.device != "cpu" and not TABLE[op].check:
                    of_cpu = cpu.all(op, *operands, **attributes)
                    check_against_the_cpu(TABLE[op], results, of_cpu, operands)
            except Exception as error:
                error.add_note(
                    f"{op} in {dtype} of {[np.shape(x) for x in operands]}, {attributes}"
                )
                raise


def check_against_the_cpu(row, results, of_cpu, operands):
    for ours, theirs in zip(results, of_cpu, strict=True):
        if row.ulps == 0:
            assert_same(ours, theirs)
        else:
            assert_close(ours, widen(theirs), 2 * tolerance(row, ours, operands), row.floor)


@pytest.mark.parametrize("op", TABLE)
def test_a_dtype_that_is_not_listed_is_refused_by_name(cpu, listed, op):
    for dtype in set(DTYPES) - set(listed[op]):
        operands, attributes = next(
            iter(TABLE[op].calls(Maker(np.random.default_rng(0), listed[op][0])))
        )
        operands = converted(operands, lambda x, dtype=dtype: x.astype(dtype))
        with pytest.raises(RefusedError, match=f"DTYPE: {op}: expected .*, not {dtype.name}"):
            cpu.all(op, *operands, **(attributes if operands else {**attributes, "dtype": dtype}))
