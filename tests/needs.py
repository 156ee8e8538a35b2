"""For tests that need more than `make install` gives."""

import os

import pytest


def require(condition, reason):
    """Skips a test or a module without it, except in CI, where nothing may be skipped unnoticed."""
    if condition:
        return
    if os.environ.get("DREAMD_TEST_ALL"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)
