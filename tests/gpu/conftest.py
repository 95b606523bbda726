import pytest


@pytest.fixture(scope="session")
def built(tmp_path_factory, worker_id):
    """One folder for compiled workloads, which parallel workers share."""
    folder = tmp_path_factory.getbasetemp()
    return folder if worker_id == "master" else folder.parent
