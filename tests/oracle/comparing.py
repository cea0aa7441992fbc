"""Comparing what the server sent with what was expected."""

import numpy as np


def is_close(found, expected):
    if isinstance(expected, dict):
        return found.keys() == expected.keys() and all(is_close(found[key], expected[key]) for key in found)
    if expected.dtype.kind == "U":
        return found.tolist() == expected.tolist()
    return found.shape == expected.shape and np.allclose(found, expected, rtol=1e-5, atol=1e-5)


def assert_close(found, expected, where="batch"):
    if isinstance(expected, dict):
        assert found.keys() >= expected.keys(), where
        for key in expected:
            assert_close(found[key], expected[key], f"{where}/{key}")
    elif expected.dtype.kind == "U":
        assert found.tolist() == expected.tolist(), where
    else:
        assert found.shape == expected.shape, where
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=where)


def assert_same(found, expected):
    """Batches, or nested arrays: dtypes too."""
    found, expected = (value.as_dict() if hasattr(value, "as_dict") else value for value in (found, expected))
    if isinstance(expected, dict | tuple):
        assert type(found) is type(expected) and len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key])
    else:
        np.testing.assert_array_equal(found, expected, strict=True)
