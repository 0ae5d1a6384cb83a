"""What to use in place of a name of NumPy's that the package lacks."""

import importlib
from typing import Any

import numpy as np

_HINTS = {
    "dask": "import tensord.dask first",
    "matrix asmatrix bmat": "use arrays of two axes, @ for their product, and block to join them",
    "memmap": "use load and save, or asarray of a numpy.memmap",
    "polynomial": "use polyfit, polyval and roots, whose coefficients start with the highest power",
    "einsum_path": "einsum chooses its own order",
    "emath": "cast to complex first, as in sqrt(x.astype(complex))",
    "broadcast": "use broadcast_shapes or broadcast_arrays",
    "ma": "there are no masked arrays; use a bool mask with `where`, or NaN with nanmean",
    "nditer": "use whole-array operations, or ndenumerate",
    "frompyfunc": "use vectorize, or better whole-array operations",
    "longdouble clongdouble float128 complex256": "the widest floats are float64 and complex128",
    "object_ str_ bytes_ void character datetime64 timedelta64 rec recarray record char strings": (
        "the server holds only numbers; keep such data in NumPy"
    ),
}
HINTS = {name: hint for names, hint in _HINTS.items() for name in names.split()}
# They work on our arrays as they are, and take long to import.
_NUMPYS_MODULES = "testing", "typing"


def attribute(name: str) -> Any:
    if name in _NUMPYS_MODULES:
        return importlib.import_module(f"numpy.{name}")
    message = f"module 'tensord' has no attribute {name!r}"
    if name in HINTS:
        message += f"; {HINTS[name]}"
    elif name in dir(np) and not name.startswith("_"):
        message += f"; use numpy.{name}, which downloads our arrays, and asarray on its result"
    raise AttributeError(message)
