import warnings

import pytest


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    from tests.sources.samples import write_samples

    with warnings.catch_warnings(action="ignore"):
        return write_samples(tmp_path_factory.mktemp("samples"))
