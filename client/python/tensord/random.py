"""NumPy's random numbers, drawn on the server.

rng = td.random.default_rng(0)
noise = rng.normal(size=(4096, 512))

A seed gives the same numbers in each run, but not NumPy's.
"""

from __future__ import annotations

from collections.abc import MutableSequence
from typing import Any

import numpy as np
from numpy.random import MT19937, PCG64, PCG64DXSM, SFC64, BitGenerator, Philox, SeedSequence
from numpy.typing import DTypeLike

from ._arguments import device_of, on_server
from ._array import Array, ArrayLike, apply
from ._axes import flat_if_none
from ._distributions import Distributions, Drawn, Size, on_host
from ._draws import draw
from ._out import written

__all__ = [
    "BitGenerator", "Generator", "MT19937", "PCG64", "PCG64DXSM", "Philox", "RandomState", "SFC64",
    "SeedSequence", "beta", "binomial", "bytes", "chisquare", "choice", "default_rng", "dirichlet",
    "exponential", "f", "gamma", "geometric", "get_state", "gumbel", "hypergeometric", "laplace",
    "logistic", "lognormal", "logseries", "multinomial", "multivariate_normal", "negative_binomial",
    "noncentral_chisquare", "noncentral_f", "normal", "pareto", "permutation", "poisson", "power",
    "rand", "randint", "randn", "random", "random_sample", "ranf", "rayleigh", "sample", "seed",
    "set_state", "shuffle", "standard_cauchy", "standard_exponential", "standard_gamma",
    "standard_normal", "standard_t", "triangular", "uniform", "vonmises", "wald", "weibull", "zipf",
]  # fmt: skip

_Shuffled = Array | MutableSequence[Any] | np.ndarray[Any, Any]


class Generator(Distributions):
    """Make one with `default_rng`, or from one of NumPy's bit generators."""

    @property
    def bit_generator(self) -> BitGenerator:
        """Its state is all of this generator's."""
        return self._host.bit_generator

    def __repr__(self) -> str:
        return f"tensord.random.Generator({type(self.bit_generator).__name__})"

    def spawn(self, n_children: int) -> list[Generator]:
        """Independent generators."""
        return [Generator(each) for each in self.bit_generator.spawn(n_children)]

    def random(
        self, size: Size = None, dtype: DTypeLike = float, out: Array | None = None
    ) -> Drawn:
        """Numbers from 0 up to 1."""
        return self._standard("random_uniform", size, dtype, out)

    def standard_normal(
        self, size: Size = None, dtype: DTypeLike = float, out: Array | None = None
    ) -> Drawn:
        return self._standard("random_normal", size, dtype, out)

    def standard_exponential(
        self,
        size: Size = None,
        dtype: DTypeLike = float,
        method: str = "zig",
        out: Array | None = None,
    ) -> Drawn:
        x = self.exponential(size=out.shape if out is not None and size is None else size)
        return written(x.astype(dtype, copy=False), out) if isinstance(x, Array) else x

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
    ) -> Drawn:
        """Integers from low up to high, or from 0 up to the only bound."""
        return self._integers(low, high, size, dtype, endpoint)

    def choice(
        self,
        a: ArrayLike,
        size: Size = None,
        replace: bool = True,
        p: ArrayLike | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Drawn:
        """Slices of an array, or integers below a number, with the probabilities p."""
        return self._choice(a, size, replace, p, axis)

    def permutation(self, x: ArrayLike, axis: int = 0) -> Drawn:
        """The slices of an array, or the integers below a number, in a random order."""
        return self._permutation(x, axis)

    def shuffle(self, x: _Shuffled, axis: int = 0) -> None:
        """Puts the slices of an array, or the items of a list, in a random order."""
        self._shuffle(x, axis)

    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: Array | None = None) -> Array:
        """Each line along an axis in a random order of its own, or else all elements."""
        whole = on_server(x, out)
        lines, axis = flat_if_none(whole, axis)
        rows = apply("moveaxis", lines, source=axis, destination=-1)
        order = draw("random_permutation", self._seed(), device=device_of(rows), shape=rows.shape)
        rows = apply("take_along_axis", rows, order)
        return written(
            apply("moveaxis", rows, source=-1, destination=axis).reshape(whole.shape), out
        )

    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Size = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Array:
        checks = {"check_valid": check_valid, "tol": tol, "method": method}
        return self._multivariate_normal(mean, cov, size, **checks)

    multivariate_hypergeometric = on_host("multivariate_hypergeometric")


def default_rng(seed: Any = None) -> Generator:
    """A generator. Without a seed, its numbers differ from run to run."""
    if isinstance(seed, Generator):
        return seed
    if isinstance(seed, Distributions):
        return Generator(seed._host.bit_generator)
    return Generator(np.random.default_rng(_entropy(seed)).bit_generator)


def _entropy(seed: Any) -> Any:
    return seed.tolist() if isinstance(seed, Array) else seed


class RandomState(Distributions):
    """NumPy's older interface."""

    def __init__(self, seed: Any = None) -> None:
        super().__init__(default_rng(seed).bit_generator)

    def seed(self, seed: Any = None) -> None:
        self._host = np.random.default_rng(_entropy(seed))

    def get_state(self, legacy: bool = True) -> Any:
        """What `set_state` takes."""
        return self._host.bit_generator.state

    def set_state(self, state: Any) -> None:
        self._host.bit_generator.state = state

    def random_sample(self, size: Size = None) -> Drawn:
        """Numbers from 0 up to 1."""
        return self._standard("random_uniform", size, float, None)

    random = random_sample

    def rand(self, *shape: int) -> Drawn:
        return self.random_sample(shape or None)

    def standard_normal(self, size: Size = None) -> Drawn:
        return self._standard("random_normal", size, float, None)

    def randn(self, *shape: int) -> Drawn:
        return self.standard_normal(shape or None)

    def standard_exponential(self, size: Size = None) -> Drawn:
        return self.exponential(size=size)

    def randint(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: Size = None,
        dtype: DTypeLike = int,
    ) -> Drawn:
        """Integers from low up to high, or from 0 up to the only bound."""
        return self._integers(low, high, size, dtype, endpoint=False)

    def choice(
        self, a: ArrayLike, size: Size = None, replace: bool = True, p: ArrayLike | None = None
    ) -> Drawn:
        """Elements of an array, or integers below a number, with the probabilities p."""
        return self._choice(a, size, replace, p, axis=0)

    def permutation(self, x: ArrayLike) -> Drawn:
        """The rows of an array, or the integers below a number, in a random order."""
        return self._permutation(x, axis=0)

    def shuffle(self, x: _Shuffled) -> None:
        """Puts the rows of an array, or the items of a list, in a random order."""
        self._shuffle(x, axis=0)

    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Size = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
    ) -> Array:
        return self._multivariate_normal(mean, cov, size, check_valid=check_valid, tol=tol)


# The module's functions are the methods of one state, as in NumPy.
_state = RandomState()

beta = _state.beta
binomial = _state.binomial
bytes = _state.bytes
chisquare = _state.chisquare
choice = _state.choice
dirichlet = _state.dirichlet
exponential = _state.exponential
f = _state.f
gamma = _state.gamma
geometric = _state.geometric
get_state = _state.get_state
gumbel = _state.gumbel
hypergeometric = _state.hypergeometric
laplace = _state.laplace
logistic = _state.logistic
lognormal = _state.lognormal
logseries = _state.logseries
multinomial = _state.multinomial
multivariate_normal = _state.multivariate_normal
negative_binomial = _state.negative_binomial
noncentral_chisquare = _state.noncentral_chisquare
noncentral_f = _state.noncentral_f
normal = _state.normal
pareto = _state.pareto
permutation = _state.permutation
poisson = _state.poisson
power = _state.power
rand = _state.rand
randint = _state.randint
randn = _state.randn
random = _state.random
random_sample = _state.random_sample
rayleigh = _state.rayleigh
seed = _state.seed
set_state = _state.set_state
shuffle = _state.shuffle
standard_cauchy = _state.standard_cauchy
standard_exponential = _state.standard_exponential
standard_gamma = _state.standard_gamma
standard_normal = _state.standard_normal
standard_t = _state.standard_t
triangular = _state.triangular
uniform = _state.uniform
vonmises = _state.vonmises
wald = _state.wald
weibull = _state.weibull
zipf = _state.zipf
ranf = sample = random_sample
