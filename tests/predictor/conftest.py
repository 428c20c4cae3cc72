from copy import copy

import pytest

from lotnext_pyg import NextPOI


@pytest.fixture(scope="session")
def earlier(village):
    return village.head(-200)


@pytest.fixture(scope="session")
def later(village):
    return village.tail(200)


@pytest.fixture(scope="session", params=["lotnext", "tailrank", "markov"])
def _fitted(request, earlier):
    return NextPOI(request.param, device="cpu").fit(earlier, "all", epochs=2)


@pytest.fixture
def predictor(_fitted):
    """Trained on all of `earlier`. A test may update it."""
    return copy(_fitted)
