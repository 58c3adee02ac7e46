import os
from contextlib import ExitStack

import pytest
from servers import CPU_ENVIRONMENT, running_servers

os.environ.update(CPU_ENVIRONMENT)


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with ExitStack() as stack:
        yield running_servers(stack, tmp_path_factory.mktemp("logs"))
