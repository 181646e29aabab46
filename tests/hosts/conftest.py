import pytest
from temporalio.client import Client

from kit.temporal import server


@pytest.fixture(scope="package")
def address():
    with server() as address:
        yield address


@pytest.fixture
async def temporal(address):
    return await Client.connect(address)
