import pytest

from support.browsing import running_browser

browser = pytest.fixture(running_browser, scope="package", name="browser")
