import pytest

from kit.models import ModelServer


@pytest.fixture
def llm(monkeypatch):
    """A scripted model server, which is also the environment's endpoint."""
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        monkeypatch.delenv("FANIN_MODEL", raising=False)
        yield server
