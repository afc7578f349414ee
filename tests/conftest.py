import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_models():
    """The folder of real models made by other people."""
    folder = os.environ.get("PIPPIN_TEST_MODELS")
    if not folder:
        pytest.skip("PIPPIN_TEST_MODELS does not name a folder of real models")
    return Path(folder)
