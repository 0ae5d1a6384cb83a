"""Fourier transforms and einsum. NumPy computes both in long double if it is given that."""

import numpy as np
from op_calls import WIDE, call, creations, with_attributes

from . import Row

ROWS = {}


def transform(name):
    def reference(x, **attributes):
        if "s" in attributes:
            attributes.setdefault("axes", range(-len(attributes["s"]), 0))
        if x.shape[-1] == 0:  # NumPy's irfft would read memory that it has not cleared.
            x = np.zeros((*x.shape[:-1], 1), x.dtype)
        takes_reals = name in ("rfft", "rfftn", "ihfft")  # Integers come in the result's dtype.
        return getattr(np.fft, name)(x.real if takes_reals else x, **attributes)

    return reference


def along_one_axis(x):
    yield call(x(2, 7, 3), n=10, axis=1, norm="ortho")
    yield from [call(x(3, 12)), call(x(9), n=5, norm="forward"), call(x(4, 3), n=1, axis=0)]
    yield from [call(x(131, 2), n=131, axis=0, norm="ortho"), call(x(0, 4)), call(x(2, 0), n=3)]


def along_several_axes(x):
    yield call(x(3, 4, 2), s=(5, 3), axes=(1, 0), norm="ortho")
    yield from [call(x(2, 3, 4)), call(x(2, 3, 4), s=(2, 6), norm="forward")]
    yield from [call(x(5), axes=(0,)), call(x(0, 2, 3), axes=(1, 2))]


def frequencies(function):
    return Row(
        lambda n, d=1, dtype=None: function(n, d).astype(dtype),
        creations({"n": 9, "d": 0.3}, {"n": 8}, {"n": 1, "d": -2}),
    )


def einsum(*operands, equation, dtype=None):
    return np.einsum(equation, *(x if dtype is None else x.astype(dtype) for x in operands))


def contractions(x):
    for equation, *shapes in [
        ("bij,bkj,kk->kib", (2, 3, 4), (2, 5, 4), (5, 5)),
        ("ij,jk", (3, 4), (4, 2)),
        ("ii", (3, 3)),
        ("iji->ji", (3, 2, 3)),
        ("i,j", (3,), (2,)),
        ("...i,...i->...", (2, 1, 4), (3, 4)),
        ("ij,jk->ki", (3, 1), (4, 2)),
        (",i", (), (2,)),
        ("ij,jk", (2, 0), (0, 3)),
        ("ij,j", (0, 3), (3,)),
    ]:
        yield call(*(x(*shape) for shape in shapes), equation=equation)
    yield call(x(3, 4), x.mask(4, 2), equation="ij,jk")
    yield call(x(3, 4), x(4, 2), equation="ij,jk", **WIDE)


for name in ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "irfftn"]:
    calls = along_several_axes if name.endswith("n") else along_one_axis
    ROWS[name] = Row(transform(name), calls, 4, floor=16, complex_ulps=4)
for name in "fftshift", "ifftshift":
    calls = with_attributes((2, 5, 3), {}, {"axes": ()}, {"axes": -2}, {"axes": (0, 2)})
    ROWS[name] = Row(getattr(np.fft, name), calls)
ROWS["fftfreq"] = frequencies(np.fft.fftfreq)
ROWS["rfftfreq"] = frequencies(np.fft.rfftfreq)
ROWS["einsum"] = Row(einsum, contractions, 4, floor=16, follows_layout=True)
