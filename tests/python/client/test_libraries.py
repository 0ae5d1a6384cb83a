"""Code that is written for the Array API standard, on our arrays."""

import numpy as np
import pytest
import scipy
import sklearn
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import chi2_kernel, cosine_similarity
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import tensord as td

from .checks import assert_same


def there_and_back(scaler, x):
    return scaler.inverse_transform(scaler.fit(x).transform(x))


def stretched(x):
    """Principal axes are well defined only if their variances lie apart."""
    return x * np.array([1, 0.5, 0.25, 0.125, 0.0625], x.dtype)


LIBRARIES = {
    "MinMaxScaler": lambda x: MinMaxScaler((-1, 2), clip=True).fit(x[:30]).transform(x),
    "MinMaxScaler, inverse": lambda x: there_and_back(MinMaxScaler(), x),
    "StandardScaler": lambda x: StandardScaler().fit_transform(x),
    "StandardScaler, in parts": lambda x: (
        StandardScaler().partial_fit(x[:9]).partial_fit(x).transform(x)
    ),
    "StandardScaler, inverse": lambda x: there_and_back(StandardScaler(), x),
    "cosine_similarity": lambda x: cosine_similarity(x, x[:7]),
    "cosine_similarity, of one": cosine_similarity,
    "chi2_kernel": lambda x: chi2_kernel(abs(x)),
    "PCA": lambda x: PCA(3, svd_solver="full").fit_transform(stretched(x)),
    "PCA, by covariance": lambda x: PCA(3, svd_solver="covariance_eigh").fit_transform(
        stretched(x)
    ),
    "Ridge": lambda x: Ridge(solver="svd").fit(x[:, :4], x[:, 4]).predict(x[:, :4]),
    "LinearDiscriminantAnalysis": lambda x: (
        LinearDiscriminantAnalysis().fit(x[:, 1:4], x[:, 4] > 1).predict_proba(x[:, 1:4])
    ),
    "GaussianMixture": lambda x: (
        GaussianMixture(2, init_params="random", random_state=0).fit(x[:, 1:3]).means_
    ),
    "r2_score": lambda x: r2_score(x[:, 1:3], x[:, 3:], multioutput="raw_values"),
    "scipy.fft": lambda x: scipy.fft.irfft(scipy.fft.rfft(x, axis=0) / 2, axis=0),
    "logsumexp": scipy.special.logsumexp,
    "logsumexp, weighted": lambda x: scipy.special.logsumexp(100 * x, axis=1, b=abs(x) + 1),
    "zscore": lambda x: scipy.stats.zscore(x[:, 1:], axis=0, ddof=1),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", LIBRARIES)
def test_libraries_run_unchanged(client, name, dtype):
    x = np.random.default_rng(0).normal(1, 3, (60, 5)).astype(dtype)
    x[:, 0], x[3] = 0, 0  # A constant feature, and a row of no length.
    expected = LIBRARIES[name](x)
    ours = td.asarray(x)
    with sklearn.config_context(array_api_dispatch=True):
        assert_same(LIBRARIES[name](ours), expected, 100 * np.finfo(dtype).eps)
    assert_same(ours, x)
