import pytest

from screening.batch import retrieval
from tests.screening.service.conftest import make_service, pacs  # noqa: F401


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retrieval, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr("screening.batch.archive._PAUSES_SECONDS", (0,))
    monkeypatch.setattr("screening.batch.run._POLL_SECONDS", 0.01)
