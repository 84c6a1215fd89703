import pytest

from afterwit.baselines import logger


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    """The logger's folder, which is each test's own."""
    monkeypatch.setenv("OPENAI_LOGDIR", str(tmp_path / "logs"))
    monkeypatch.delenv("OPENAI_LOG_FORMAT", raising=False)
    yield tmp_path / "logs"
    logger.reset()
