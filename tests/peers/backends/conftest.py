"""`test_backends.py` runs the files here once for each backend, which `TQ_TEST_BACKEND` names."""

import sys

import pytest

from peers.backends.deployments import NAME


@pytest.fixture(scope="session", autouse=True)
def cluster(private_environment):
    """Only RayStore needs Ray. TransferQueue's own tests run the other two on it."""
    with pytest.MonkeyPatch.context() as patch:
        if NAME != "RayStore":
            patch.setitem(sys.modules, "ray", None)
            yield
            return
        import ray

        ray.init("local", num_cpus=2, object_store_memory=200 << 20)
        yield
        ray.shutdown()
