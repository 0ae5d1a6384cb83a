"""The distributions that NumPy's Generator and its RandomState have in common."""

import math
import operator
from collections.abc import Callable, MutableSequence, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ._arguments import device_of, on_server
from ._array import Array, ArrayLike, apply, apply_many
from ._draws import draw
from ._dtypes import as_dtype, float64, int64
from ._out import written
from ._values import Device

Size: TypeAlias = int | Sequence[int] | None
# An Array or, for no size and plain numbers as parameters, a Python number as in NumPy.
Drawn: TypeAlias = Any


def shape_of(size: Size, *parameters: Any) -> tuple[int, ...]:
    """Of a draw whose parameters broadcast."""
    of_all = np.broadcast_shapes(*map(np.shape, parameters))
    if size is None:
        return of_all
    sizes: Any = size if np.ndim(size) else [size]
    shape = tuple(map(operator.index, sizes))
    if np.broadcast_shapes(shape, of_all) != shape:
        raise ValueError(f"parameters of shape {of_all} do not broadcast to size {shape}")
    return shape


def is_one_number(size: Size, *parameters: Any) -> bool:
    return size is None and not any(isinstance(x, Array) or np.ndim(x) for x in parameters)


def on_host(name: str) -> Callable[..., Drawn]:
    """A distribution that needs rejection, which NumPy draws from the generator's own stream."""

    def method(self: "Distributions", /, *arguments: Any, **keywords: Any) -> Drawn:
        def fetched(x: object) -> object:
            return np.asarray(x) if isinstance(x, Array) else x

        out = keywords.pop("out", None)
        if out is not None:
            keywords.setdefault("size", out.shape)
        drawn = getattr(self._host, name)(
            *map(fetched, arguments), **{key: fetched(x) for key, x in keywords.items()}
        )
        if not isinstance(drawn, np.ndarray):
            return drawn
        return written(on_server(drawn, *arguments, *keywords.values(), out), out)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"NumPy's {name}, drawn in this process and uploaded."
    return method


class Distributions:
    """Each draw on the server takes its seed from a stream in this process."""

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        self._host = np.random.Generator(bit_generator)

    def _seed(self) -> int:
        """All have 63 bits, since a plan is cached for the dtypes that hold a number."""
        return int(self._host.integers(2**62, 2**63))

    def _standard(self, op: str, size: Size, dtype: DTypeLike, out: Array | None) -> Drawn:
        if out is None and size is None:
            on_the_host = (
                self._host.random if op == "random_uniform" else self._host.standard_normal
            )
            precision: Any = dtype
            return on_the_host(dtype=precision)
        shape = out.shape if out is not None and size is None else shape_of(size)
        return written(draw(op, self._seed(), device=device_of(out), shape=shape, dtype=dtype), out)

    def _transformed(
        self,
        name: str,
        size: Size,
        parameters: Sequence[ArrayLike],
        formula: Callable[..., Array],
        op: str = "random_uniform",
    ) -> Drawn:
        """`formula` takes standard draws and the parameters."""
        on_the_host = getattr(self._host, name)
        if is_one_number(size, *parameters):
            return on_the_host(*parameters)
        shape, device = shape_of(size, *parameters), device_of(*parameters)
        if device is None:  # NumPy checks them, and draws nothing.
            on_the_host(*parameters, size=(0, *shape_of(None, *parameters)))
        x = draw(op, self._seed(), device=device, shape=shape)
        plain = (
            float(each) if isinstance(each, int | float) else on_server(each, x).astype(float64)
            for each in parameters
        )
        return formula(x, *plain)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Drawn:
        return self._transformed("uniform", size, (low, high), lambda u, a, b: u * (b - a) + a)

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        return self._transformed("normal", size, (loc, scale), _placed, "random_normal")

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None) -> Drawn:
        def formula(z: Array, *place: Any) -> Array:
            return apply("exp", _placed(z, *place))

        return self._transformed("lognormal", size, (mean, sigma), formula, "random_normal")

    def _located(
        self, name: str, loc: ArrayLike, scale: ArrayLike, size: Size, of: Callable[[Array], Array]
    ) -> Drawn:
        """`of` turns uniform numbers above 0 and below 1 into standard ones."""

        def formula(u: Array, *place: Any) -> Array:
            return _placed(of(apply("maximum", u, 2.0**-54)), *place)

        return self._transformed(name, size, (loc, scale), formula)

    def laplace(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        def standard(u: Array) -> Array:
            return apply("copysign", apply("log", 2.0 * apply("minimum", u, 1.0 - u)), u - 0.5)

        return self._located("laplace", loc, scale, size, standard)

    def logistic(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        return self._located("logistic", loc, scale, size, lambda u: apply("log", u / (1.0 - u)))

    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        return self._located("gumbel", loc, scale, size, lambda u: -apply("log", -apply("log", u)))

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        return self._transformed("exponential", size, [scale], lambda u, s: _waiting(u) * s)

    def rayleigh(self, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        return self._transformed(
            "rayleigh", size, [scale], lambda u, s: apply("sqrt", 2.0 * _waiting(u)) * s
        )

    def weibull(self, a: ArrayLike, size: Size = None) -> Drawn:
        def formula(u: Array, a: Any) -> Array:
            return apply("where", a == 0, 0.0, _waiting(u) ** apply("divide", 1.0, on_server(a, u)))

        return self._transformed("weibull", size, [a], formula)

    def pareto(self, a: ArrayLike, size: Size = None) -> Drawn:
        return self._transformed("pareto", size, [a], lambda u, a: apply("expm1", _waiting(u) / a))

    def power(self, a: ArrayLike, size: Size = None) -> Drawn:
        return self._transformed("power", size, [a], lambda u, a: u ** (1.0 / a))

    def standard_cauchy(self, size: Size = None) -> Drawn:
        return self._transformed(
            "standard_cauchy", size, [], lambda u: apply("tan", (u - 0.5) * math.pi)
        )

    def triangular(
        self, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Size = None
    ) -> Drawn:
        def formula(u: Array, a: Any, c: Any, b: Any) -> Array:
            rising = apply("sqrt", u * ((b - a) * (c - a))) + a
            falling = b - apply("sqrt", (1.0 - u) * ((b - a) * (b - c)))
            return apply("where", u * (b - a) < c - a, rising, falling)

        return self._transformed("triangular", size, (left, mode, right), formula)

    def geometric(self, p: ArrayLike, size: Size = None) -> Drawn:
        def formula(u: Array, p: Any) -> Array:
            return (_waiting(u) / -apply("log1p", -on_server(p, u)) + 1.0).astype(int64)

        return self._transformed("geometric", size, [p], formula)

    def _multivariate_normal(
        self, mean: ArrayLike, cov: ArrayLike, size: Size, **checks: Any
    ) -> Array:
        """The covariance is factored in this process."""
        matrix = np.asarray(cov, np.float64)
        self._host.multivariate_normal(np.zeros(np.shape(mean)), matrix, 0, **checks)
        _, variances, directions = np.linalg.svd(matrix)
        shape = (*shape_of(size), len(matrix))
        z = draw("random_normal", self._seed(), device=device_of(mean, cov), shape=shape)
        return apply("add", apply("matmul", z, np.sqrt(variances)[:, None] * directions), mean)

    def _integers(
        self, low: ArrayLike, high: ArrayLike | None, size: Size, dtype: DTypeLike, endpoint: bool
    ) -> Drawn:
        bounds: Any = (0, low) if high is None else (low, high)
        kind: Any = dtype
        if is_one_number(size, *bounds):
            return self._host.integers(*bounds, dtype=kind, endpoint=endpoint)
        shape, dtype = shape_of(size, *bounds), as_dtype(dtype)
        if math.prod(shape) == 0:
            return draw("zeros", device=device_of(*bounds), shape=shape, dtype=dtype)
        if device_of(*bounds) is None:
            self._host.integers(bounds[0], bounds[1], shape_of(None, *bounds), kind, endpoint)
            # Only the last number is sure to fit the dtype.
            first, last = (np.asarray(x, object) for x in bounds)
            ends = np.array(first, dtype), np.array(last - (not endpoint), dtype)
            bounds, endpoint = [x if x.ndim else int(x) for x in ends], True
        seed = self._seed()
        return draw("random_integers", *bounds, seed, shape=shape, dtype=dtype, endpoint=endpoint)

    def _choice(
        self, a: ArrayLike, size: Size, replace: bool, p: ArrayLike | None, axis: int
    ) -> Drawn:
        population: Any = a if isinstance(a, Array) else np.asarray(a)
        n = population.shape[axis] if population.ndim else operator.index(population)
        shape = shape_of(size)
        count = math.prod(shape)
        if n <= 0 < count:
            raise ValueError("there is nothing to choose from")
        if not replace and count > n:
            raise ValueError(f"cannot choose {count} of {n} without replacement")
        if p is not None and np.shape(p) != (n,):
            raise ValueError(f"p must have shape ({n},), not {np.shape(p)}")
        if p is not None and not isinstance(p, Array):
            self._host.choice(n, p=np.asarray(p))  # NumPy checks them.
            if not replace and np.count_nonzero(p) < count:
                raise ValueError(f"fewer than {count} entries of p are above 0")
        # Strings and other objects stay in this process, as does one choice among its numbers.
        is_local = not isinstance(population, Array) and population.dtype.kind not in "biufcV"
        if is_local or (size is None and device_of(a, p) is None and population.ndim < 2):
            return self._host.choice(population, size, replace, p, axis)  # type: ignore[arg-type]
        indices = self._indices(n, shape, replace, p, device_of(a, p))
        return apply("take", population, indices, axis=axis) if population.ndim else indices

    def _indices(
        self, n: int, shape: tuple[int, ...], replace: bool, p: Any, device: Device | None
    ) -> Array:
        count, seed = math.prod(shape), self._seed()
        if count == 0:
            return draw("zeros", device=device, shape=shape, dtype=int64)
        if replace and p is None:
            return draw("random_integers", 0, n, seed, device=device, shape=shape)
        if replace:
            return draw("random_categorical", p, seed, device=device, shape=shape, logits=False)
        if p is None and count < n // 32:  # Keys for all of the population would cost much more.
            few = self._host.choice(n, shape, replace=False)
            return draw("identity", few, device=device)
        # Each waits for a time whose rate is its weight, and the first to come are chosen.
        keys = draw("random_uniform", seed, device=device, shape=n)
        if p is not None:
            keys = apply("log", _waiting(keys)) - apply("log", on_server(p, keys).astype(float64))
        return apply_many("top_k", 2, keys, k=count, largest=False)[1].reshape(shape)

    def _permutation(self, x: ArrayLike, axis: int) -> Drawn:
        source: Any = x if isinstance(x, Array) else np.asarray(x)
        if source.ndim == 0:
            length = max(operator.index(source), 0)
            return draw("random_permutation", self._seed(), device=device_of(x), shape=length)
        if not isinstance(source, Array) and source.dtype.kind not in "biufcV":
            return self._host.permutation(source, axis)
        length = source.shape[normalize_axis_index(axis, source.ndim)]
        order = draw("random_permutation", self._seed(), device=device_of(x), shape=length)
        return apply("take", source, order, axis=axis)

    def _shuffle(self, x: Array | MutableSequence[Any] | np.ndarray[Any, Any], axis: int) -> None:
        if not isinstance(x, Array):
            self._host.shuffle(x, axis)  # type: ignore[arg-type]
        elif x.ndim == 0:
            raise TypeError("an array with no axes cannot be shuffled")
        else:
            x[...] = self._permutation(x, axis)

    def bytes(self, length: int) -> bytes:
        return self._host.bytes(length)

    beta = on_host("beta")
    binomial = on_host("binomial")
    chisquare = on_host("chisquare")
    dirichlet = on_host("dirichlet")
    f = on_host("f")
    gamma = on_host("gamma")
    hypergeometric = on_host("hypergeometric")
    logseries = on_host("logseries")
    multinomial = on_host("multinomial")
    negative_binomial = on_host("negative_binomial")
    noncentral_chisquare = on_host("noncentral_chisquare")
    noncentral_f = on_host("noncentral_f")
    poisson = on_host("poisson")
    standard_gamma = on_host("standard_gamma")
    standard_t = on_host("standard_t")
    vonmises = on_host("vonmises")
    wald = on_host("wald")
    zipf = on_host("zipf")


def _placed(x: Array, loc: Any, scale: Any) -> Array:
    placed: Array = x * scale + loc
    return placed


def _waiting(u: Array) -> Array:
    """Exponential numbers, from uniform ones. 1 - u is exact."""
    return 0.0 - apply("log", 1.0 - u)
