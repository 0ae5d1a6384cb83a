"""The names that NumPy has beside the standard's, as thin wrappers."""

from . import (
    _assignment,
    _calculus,
    _cleaning,
    _conversion,
    _files,
    _functional,
    _grids,
    _joining,
    _matrices,
    _moments,
    _polynomials,
    _predicates,
    _rearranging,
    _selection,
    _sets,
    _signals,
)
from ._assignment import *  # noqa: F403
from ._calculus import *  # noqa: F403
from ._cleaning import *  # noqa: F403
from ._conversion import *  # noqa: F403
from ._files import *  # noqa: F403
from ._functional import *  # noqa: F403
from ._grids import *  # noqa: F403
from ._joining import *  # noqa: F403
from ._matrices import *  # noqa: F403
from ._moments import *  # noqa: F403
from ._polynomials import *  # noqa: F403
from ._predicates import *  # noqa: F403
from ._rearranging import *  # noqa: F403
from ._selection import *  # noqa: F403
from ._sets import *  # noqa: F403
from ._signals import *  # noqa: F403

__all__: list[str] = []
__all__ += _assignment.__all__
__all__ += _calculus.__all__
__all__ += _cleaning.__all__
__all__ += _conversion.__all__
__all__ += _files.__all__
__all__ += _functional.__all__
__all__ += _grids.__all__
__all__ += _joining.__all__
__all__ += _matrices.__all__
__all__ += _moments.__all__
__all__ += _polynomials.__all__
__all__ += _predicates.__all__
__all__ += _rearranging.__all__
__all__ += _selection.__all__
__all__ += _sets.__all__
__all__ += _signals.__all__
