import pytest


@pytest.fixture(autouse=True)
def bins_on_threads(monkeypatch):
    """The promises' tables of a few thousand rows are binned as large ones are."""
    monkeypatch.setattr("ensemble_kit.data.binning._LEAST_SHARED_VALUES", 0)
