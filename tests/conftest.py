import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets. Tests that ask for it skip when there is none."""
    folder = os.environ.get("FRCNN_DATA")
    if not folder:
        pytest.skip("FRCNN_DATA does not name the folder of real datasets")
    return Path(folder)
