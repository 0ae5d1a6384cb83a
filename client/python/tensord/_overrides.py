"""NumPy's own functions on our arrays, and ours on what only NumPy can take."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ._dtypes import NotForTheServer
from ._holder import Holder
from ._methods import namespace

_MODULES = {"numpy": "", "numpy.linalg": "linalg", "numpy.fft": "fft"}
_MODULES["numpy.lib.stride_tricks"] = ""
_FROM_SCIPY = {
    **{name: name for name in ("cbrt", "erf", "erfc", "erfinv", "exp2", "expm1", "log1p")},
    **{"expit": "sigmoid", "gammaln": "lgamma", "psi": "digamma"},
}
# These write to their first argument.
WRITERS = frozenset(("copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"))
_told: set[str] = set()


class DownloadWarning(UserWarning):
    """A function of NumPy's has downloaded its arguments, since the server cannot run it."""


def on_host(
    name: str,
    function: Callable[..., Any],
    arguments: Any,
    keywords: Mapping[str, Any],
    *,
    tells: bool,
) -> Any:
    """The copies are read-only, so a write to one raises."""
    sizes = []

    def fetched(x: Any) -> Any:
        if isinstance(x, Holder):
            sizes.append(x.nbytes)
            return np.asarray(x)
        return type(x)(map(fetched, x)) if type(x) in (list, tuple) else x

    arguments, keywords = fetched(arguments), {key: fetched(x) for key, x in keywords.items()}
    if tells and sizes and name not in _told:
        _told.add(name)
        message = f"{name} cannot run on the server, so it has downloaded {sum(sizes):,} bytes"
        frame, level = sys._getframe(), 1
        while frame.f_globals.get("__package__") == __package__ and frame.f_back is not None:
            frame, level = frame.f_back, level + 1
        warnings.warn(message, DownloadWarning, stacklevel=level)
    return function(*arguments, **keywords)


@functools.cache
def is_foreign(kind: type) -> bool:
    """Whether NumPy leaves its functions to that type, as it does for pandas, xarray and Dask."""
    return hasattr(kind, "__array_ufunc__") and not issubclass(kind, Holder | np.ndarray)


def in_numpy(name: str, arguments: Any, keywords: Mapping[str, Any]) -> Any:
    if name.endswith("_like") and arguments and isinstance(x := arguments[0], Holder):
        arguments = np.empty(x.shape, x.dtype), *arguments[1:]  # Its elements do not matter.
    return on_host(f"numpy.{name}", getattr(np, name), arguments, keywords, tells=True)


def deferring(name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
    """Leaves to NumPy's function the arrays that have labels or rules of their own, and text."""

    @functools.wraps(ours)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if not any(map(is_foreign, map(type, arguments))):
            try:
                return ours(*arguments, **keywords)
            except NotForTheServer:
                pass
        return in_numpy(name, arguments, keywords)

    function.__module__ = __package__  # So that pickle finds it.
    function.__name__ = function.__qualname__ = name
    return function


def defer_all(names: dict[str, Any]) -> None:
    """For each of the package's functions that NumPy has too, but those that ask for an upload."""
    for name in (names.keys() & np.__all__) - {"asarray", "astype", "from_dlpack"}:
        if inspect.isfunction(ours := names[name]) and ours is not getattr(np, name):
            names[name] = deferring(name, ours)


def _run(ours: Callable[..., Any] | None, arguments: Any, keywords: Mapping[str, Any]) -> Any:
    """NotImplemented if ours is missing, or lacks one of the parameters or dtypes."""
    if ours is None:
        return NotImplemented
    try:
        return ours(*arguments, **keywords)
    except NotForTheServer:
        return NotImplemented
    except TypeError:
        try:
            inspect.signature(ours).bind(*arguments, **keywords)
        except TypeError:
            return NotImplemented
        raise


def call_function(
    _: Holder,
    function: Callable[..., Any],
    types: Collection[type],
    arguments: tuple[Any, ...],
    keywords: Mapping[str, Any],
) -> Any:
    if not all(issubclass(each, Holder | np.ndarray) for each in types):
        return NotImplemented
    name, module = function.__name__, _MODULES.get(function.__module__)
    written = arguments[0] if name in WRITERS and arguments else keywords.get("out")
    writes_here = isinstance(written, np.ndarray)
    if module is not None and not writes_here:
        ours = vars(getattr(namespace, module) if module else namespace).get(name)
        result = _run(None if ours is function else ours, arguments, keywords)
        if result is not NotImplemented:
            return result
    # Of a function that takes `like`, NumPy passes the one that does not dispatch.
    plain = getattr(function, "_implementation", function)
    full_name = f"{function.__module__}.{name}"
    return on_host(full_name, plain, arguments, keywords, tells=not writes_here)


def call_ufunc(_: Holder, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    """`ndarray += array`, and whatever else writes to a NumPy array, is NumPy's."""
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(map(is_foreign, map(type, (*inputs, *written)))):
        return NotImplemented  # It may wrap ours.
    name = ufunc.__name__
    is_numpys = getattr(np, name, None) is ufunc
    is_scipys = getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is ufunc
    ours = vars(namespace).get(name if is_numpys else _FROM_SCIPY.get(name, "") * is_scipys)
    writes_here = any(isinstance(x, np.ndarray) for x in written)
    if not writes_here:
        result = _run(getattr(ours, method, None) if ours else None, inputs, options)
        if result is not NotImplemented:
            return result
    if any(isinstance(x, Holder) for x in written):
        return NotImplemented
    full_name = f"{'numpy.' * is_numpys}{name}{f'.{method}' * (method != '__call__')}"
    return on_host(full_name, getattr(ufunc, method), inputs, options, tells=not writes_here)
