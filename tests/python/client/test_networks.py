"""What the Python functions for networks, padding and resizing add to their ops."""

import numpy as np
import pytest
from op_rows import windows

import tensord as td

pytestmark = pytest.mark.usefixtures("client")
X = np.arange(84.0).reshape(2, 2, 3, 7) % 11
WEIGHT = np.arange(24.0).reshape(2, 2, 2, 3) - 9


def assert_equal(ours, theirs):
    np.testing.assert_allclose(np.asarray(ours), theirs, atol=1e-12, strict=True)


def test_the_forms_of_padding():
    for padding, flat in [(1, 1), ((0, 2), (0, 0, 2, 2)), ([1, (2, 0)], (1, 1, 2, 0))]:
        assert_equal(td.conv(X, WEIGHT, padding=padding), windows.conv(X, WEIGHT, padding=flat))
    assert_equal(td.conv(X, WEIGHT, padding="valid"), windows.conv(X, WEIGHT))
    assert_equal(
        td.conv(X, WEIGHT, padding="same", dilation=(1, 2)),
        windows.conv(X, WEIGHT, padding=(0, 1, 2, 2), dilation=(1, 2)),
    )
    assert td.conv(td.asarray(X), WEIGHT, None, 2, "same").shape == (2, 2, 2, 4)
    with pytest.raises(ValueError, match="'same' or 'valid', not 'full'"):
        td.conv(X, WEIGHT, padding="full")


def test_each_parameter_reaches_its_op():
    steps = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
    for op, operands, attributes in [
        ("conv", (X, WEIGHT[:, :1], np.ones(2)), {**steps, "groups": 2}),
        ("conv_transpose", (X, WEIGHT, np.ones(4)), {**steps, "groups": 2, "output_padding": 1}),
        ("max_pool", (X,), {**steps, "window": 2, "stride": 3, "ceil_mode": True}),
        ("avg_pool", (X,), {**steps, "window": 2, "count_include_pad": False}),
        ("attention", (X, X, X, X[0, 0, :, :3] > 2), {"scale": 0.01, "causal": True}),
    ]:
        want = getattr(windows, op)(*operands, **attributes)
        assert_equal(getattr(td, op)(*operands, **attributes), want)


@pytest.mark.parametrize(
    "width", [2, (1,), (0, 9), [(1, 2)], [[1], [3]], [(1, 0), (4, 2)]], ids=str
)
def test_pad_as_numpy(width):
    options = [
        {"mode": mode} for mode in ("edge", "reflect", "symmetric", "wrap", "maximum", "mean")
    ]
    options += [{}, {"constant_values": 2.5}, {"constant_values": [(1, 2), (3, 4)]}]
    options += [{"mode": "minimum", "stat_length": (2, 5)}, {"mode": "mean", "stat_length": 2}]
    for x in X[0, 1], X[0, 1].astype(np.int16):
        for each in options:
            assert_equal(td.pad(td.asarray(x), width, **each), np.pad(x, width, **each))


def test_pads_other_forms_and_errors():
    assert_equal(td.pad(X[0, 0], {-1: (1, 2)}), np.pad(X[0, 0], [(0, 0), (1, 2)]))
    assert td.pad([1, 2], 1, constant_values=td.asarray(7)).tolist() == [7, 1, 2, 7]
    for error, message, width, options in [
        (ValueError, "no mode 'mirror'", 1, {"mode": "mirror"}),
        (ValueError, "does not take constant_values", 1, {"mode": "edge", "constant_values": 1}),
        (ValueError, "'even' or 'odd'", 1, {"mode": "reflect", "reflect_type": "both"}),
        (ValueError, "a pair for each of 4 axes", (1, 2, 3), {}),
        (ValueError, "may not be negative", -1, {}),
        (TypeError, "must be integers", 1.5, {}),
    ]:
        with pytest.raises(error, match=message):
            td.pad(X, width, **options)


def test_interpolate_has_pytorchs_conventions():
    x = np.array([[[0.0, 10, 20, 40]]])
    for options, want in [
        ({"size": 3}, [0, 10, 20]),
        ({"size": 3, "mode": "nearest-exact"}, [0, 20, 40]),
        ({"scale_factor": 2, "mode": "linear"}, [0, 2.5, 7.5, 12.5, 17.5, 25, 35, 40]),
        ({"size": 7, "mode": "linear", "align_corners": True}, [0, 5, 10, 15, 20, 30, 40]),
        ({"scale_factor": 0.625, "mode": "linear"}, [3, 19]),
        ({"scale_factor": 0.625, "mode": "linear", "recompute_scale_factor": True}, [5, 30]),
        ({"size": 2, "mode": "linear", "antialias": True}, [50 / 7, 190 / 7]),
    ]:
        assert_equal(td.interpolate(x, **options)[0, 0], np.array(want, float))
    assert td.interpolate(X[0], (5, 4), mode="bicubic", axes=(0, 1)).shape == (5, 4, 7)
    for message, options in [
        ("either size or scale_factor", {}),
        ("no mode 'area'", {"size": 2, "mode": "area"}),
        ("only for the linear and cubic", {"size": 2, "align_corners": True}),
        ("have 1 entries", {"size": (2, 2)}),
    ]:
        with pytest.raises(ValueError, match=message):
            td.interpolate(x, **options)
