"""einsum: random equations, the order of its products, and its refusals."""

import itertools
import string

import numpy as np
import pytest
from compare import assert_same
from remote import Graph, RefusedError


def random_call(rng):
    letters = list("abcdeXY")
    extents = dict(zip(letters, rng.choice([1, 2, 2, 3, 4], len(letters)), strict=True))
    batch = rng.integers(1, 4, rng.integers(0, 3) * rng.integers(0, 2))
    terms, operands = [], []
    for _ in range(rng.choice([1, 2, 2, 3, 4, 6, 11])):
        own = {label: 1 if rng.random() < 0.1 else n for label, n in extents.items()}
        labels = list(rng.choice(letters, rng.integers(0, 5)))
        shape = [own[label] for label in labels]
        if batch.size and rng.random() < 0.7:
            at = rng.integers(0, len(labels) + 1)
            labels.insert(at, "...")
            shape[at:at] = [rng.choice([1, n]) for n in batch[rng.integers(0, batch.size) :]]
        terms.append("".join(labels))
        operands.append(np.array(rng.integers(-3, 4, shape)))
    equation = ",".join(terms)
    if rng.random() < 0.7:
        output = [label for label in letters if label in equation and rng.random() < 0.5]
        equation += " -> " + "".join(rng.permutation([*output, "..."]))
    return equation, operands


def test_random_equations_on_whole_numbers_are_exact(remote):
    rng = np.random.default_rng(0)
    for _ in range(2 if remote.sampled else 300):
        equation, operands = random_call(rng)
        dtype = rng.choice(["int64", "float64", "int8", "bool"])
        operands = [x.astype(dtype) for x in operands]
        graph = Graph()
        views = [graph.strided(x) if rng.random() < 0.3 else graph.input(x) for x in operands]
        (got,) = remote.run(graph, [graph.add("einsum", *views, equation=equation)])
        np.testing.assert_array_equal(got, np.einsum(equation, *operands), equation, strict=True)


def plan_of(cpu, equation, *shapes):
    graph = Graph()
    operands = [graph.input(np.zeros(shape, np.float32)) for shape in shapes]
    return cpu.explain(graph, [graph.add("einsum", *operands, equation=equation)])


def elements_made(cpu, equation, *shapes):
    """The most that are held at once beside the operands."""
    return plan_of(cpu, equation, *shapes).peak_bytes / 4 - sum(map(np.prod, shapes))


@pytest.mark.parametrize(
    "equation, shapes, steps",
    [
        ("ij,jk->ik", [(9, 8), (8, 7)], ["matmul"]),
        ("ji,kj->ki", [(8, 9), (7, 8)], ["matmul"]),
        ("bhqd,bhkd->bhqk", [(2, 3, 9, 8), (2, 3, 7, 8)], ["matmul"]),
        ("abi,ijk->abjk", [(2, 3, 4), (4, 5, 6)], ["matmul"]),
        ("oc,bchw->bohw", [(5, 4), (3, 4, 8, 9)], ["matmul"]),
        ("ij,ij,j->i", [(90, 80), (90, 80), (80,)], ["reduce"]),
        ("ij,ji", [(9, 8), (8, 9)], ["reduce"]),
        ("ii", [(9, 9)], ["reduce"]),
        ("i,j,k->kji", [(2,), (3,), (4,)], ["map", "map"]),
    ],
)
def test_common_equations_copy_no_operand(cpu, equation, shapes, steps):
    assert [step.primitive for step in plan_of(cpu, equation, *shapes).steps] == steps
    rng = np.random.default_rng(0)
    operands = [rng.integers(1, 9, shape).astype(np.float32) for shape in shapes]
    assert_same(cpu.one("einsum", *operands, equation=equation), np.einsum(equation, *operands))


@pytest.mark.parametrize("count", [3, 7, 20, 51])
def test_a_shuffled_chain_is_multiplied_from_its_thin_end(cpu, count):
    links = [string.ascii_letters[i : i + 2] for i in range(count)]
    sides = [*np.random.default_rng(1).integers(100, 120, count), 2]
    shapes = list(itertools.pairwise(sides))
    order = np.random.default_rng(0).permutation(count)
    equation = ",".join(links[i] for i in order)
    assert elements_made(cpu, equation, *(shapes[i] for i in order)) < 100 * 100


def test_the_best_order_may_begin_with_an_outer_product(cpu):
    assert elements_made(cpu, "ijk,i,j->k", (4, 4, 5000), (4,), (4,)) < 2 * 5000


def test_a_half_type_is_rounded_once(remote):
    x = np.full((2, 2), 256, np.float16)
    got = remote.one("einsum", x, x, 1 / x, 1 / x, equation="ij,jk,kl,lm")
    assert_same(got, np.full((2, 2), 8, np.float16))


def test_the_most_operands_and_axes(cpu):
    twos = [np.array([1, 2], np.uint64)] * 63
    assert (
        cpu.one("einsum", *twos, 3 * twos[0], equation=",".join("i" * 64), dtype=twos[0].dtype) == 3
    )
    x = np.arange(6).reshape(2, *[1] * 30, 3)
    assert_same(cpu.one("einsum", x, x, equation="i...,i...->..."), (x * x).sum(0))


@pytest.mark.parametrize(
    "equation, shapes, message",
    [
        ("i,j", [(2,)], 'VALUE: einsum: equation "i,j" is for 2 operands, but 1 came'),
        ("i1", [(2, 2)], 'VALUE: .* letters and at most one "...", unlike "i1"'),
        ("é", [(2, 2)], "VALUE: .* letters"),
        ("..i", [(2,)], "VALUE: .* letters"),
        ("...i...", [(2,)], "VALUE: .* letters"),
        ("i->i->i", [(2,)], "VALUE: .* letters"),
        ("i-i", [(2,)], "VALUE: .* letters"),
        ("ij", [(2,)], 'SHAPE: .* "ij" do not fit operand 0, of shape \\[2\\]'),
        ("i", [(2, 2)], "SHAPE: .* do not fit"),
        pytest.param("i" * 10**5 + "...", [(2,)], "SHAPE: .* do not fit", id="long"),
        ("ii", [(1, 3)], "SHAPE: .* 'i' is repeated for different extents"),
        ("i,i", [(2,), (3,)], "SHAPE: .* 'i' has extent 3 in operand 1, but 2"),
        ("...,...", [(2, 1), (0, 1)], 'SHAPE: .* axis -2 of "..." has extent 0 in operand 1'),
        ("i->ii", [(2,)], "VALUE: .* 'i' is repeated in the output"),
        ("i->j", [(2,)], "VALUE: .* 'j' of the output is in no operand"),
        ("...i->i", [(2, 2)], "VALUE: .* the output needs one too"),
        (",".join(string.ascii_letters[:33]), [(1,)] * 33, "SHAPE: .* may have 32 axes"),
        ("a,b,c,d,e,f", [(1000,)] * 6, "SHAPE: .* too large"),
        ("," * 64, [()] * 65, "LIMIT: einsum: takes up to 64 operands, not 65"),
    ],
)
def test_refusals(cpu, equation, shapes, message):
    with pytest.raises(RefusedError, match=message):
        cpu.one("einsum", *map(np.ones, shapes), equation=equation)
