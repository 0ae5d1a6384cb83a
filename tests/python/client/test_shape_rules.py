"""The shapes that the client works out for itself are the server's."""

from contextlib import suppress

import numpy as np
from remote import Remote

import tensord as td
from tensord import _shapes

# The operands that need a dtype of their own.
SLOTS = {**dict.fromkeys(("indices", "sorter", "key", "low", "high"), td.int64), "mask": td.bool}


def test_the_local_shape_rules_agree_with_the_server(client):
    rng, types = np.random.default_rng(0), client._session.types
    ops = {op.name: op for op in Remote(client.address, "cpu").call("ListOps").ops}
    choices = {
        "axis": [0, -1, 1, (0, 1), ()],
        "keepdims": [True],
        "include_initial": [True],
        "k": [1, 2, 3, -1],
        "shift": [1, -7, (1, 2)],
        "repetitions": [2, (2, 3), (1, 2, 1), -1],
        "shape": [3, (2, 3), (3, 3), (2, 2), (), (2, -1), (0, 2), -1, (3, -1)],
        "seed": [1],
        "axes": [0, 1, 2],
        **{name: [0, 1, 4, -1] for name in ("n_rows", "n_cols", "num", "n")},
        "fill_value": [2],
        **{name: [0, 1, 5, -3, 7] for name in ("start", "stop", "step")},
    }
    for name in sorted(_shapes._RULES.keys() - {"to_device"}):
        op, answered = ops[name], 0
        floats = 12 in op.dtypes and "bitwise" not in name
        for _ in range(15 if name in _shapes.ELEMENTWISE.split() else 250):
            attributes = {"dtype": td.int8} if name == "cast" else {}
            for each in op.attributes:
                if each.name in choices and (each.required or rng.random() < 0.5):
                    attributes[each.name] = choices[each.name][
                        rng.integers(len(choices[each.name]))
                    ]
            given = [x for x in op.inputs if not x.optional] if rng.random() < 0.5 else op.inputs
            slots = [x.name for x in given for _ in range(rng.integers(1, 3) if x.variadic else 1)]
            usual = td.float32 if floats else td.int32
            special = {**SLOTS, "x2": td.int32} if name == "ldexp" else SLOTS
            dtypes = [np.dtype(special.get(x, usual)) for x in slots]
            ranks = rng.integers(0, 4, len(slots)) if rng.random() < 0.6 else [2] * len(slots)
            with suppress(TypeError, ValueError, IndexError):
                # A rule serves only for ranks and attributes that have been accepted once.
                twos = [(dtype, (2,) * rank) for dtype, rank in zip(dtypes, ranks, strict=True)]
                types.explain(name, twos, attributes, len(op.outputs))
                shapes = [tuple(rng.choice([1, 3, 3, 3, 4], rank).tolist()) for rank in ranks]
                if (ours := _shapes.result_shape(name, shapes, attributes)) is None:
                    continue
                try:
                    given = list(zip(dtypes, shapes, strict=True))
                    theirs = types.explain(name, given, attributes, len(op.outputs))[0][1]
                except (ValueError, IndexError) as error:
                    theirs = error
                assert ours == theirs, (name, shapes, attributes)
                answered += 1
        assert answered, name
