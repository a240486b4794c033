"""The plain suite's conftest.py. The kit renames it, so that this repository's pytest does not load it."""


def pytest_addoption(parser):
    parser.addoption("--device")
