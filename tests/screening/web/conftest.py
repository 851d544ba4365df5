import pytest
from pydicom import dcmread

from drscreen.demo.pacs import small_pacs
from screening.service.report import ReportStage
from tests.support.clinic import Clinic


@pytest.fixture
def pacs(tmp_path):
    with small_pacs(tmp_path) as pacs:
        yield pacs


@pytest.fixture
def received(pacs):
    """What the PACS holds of a study, of one modality, in order of arrival."""
    return lambda uid, modality="SR": [one for one in map(dcmread, pacs.studies[uid]) if one.Modality == modality]


@pytest.fixture
def make_clinic(tmp_path, pacs):
    made = []

    def make(database_url=None, **settings):
        made.append(Clinic(tmp_path, database_url, **{"destinations": [pacs.destination]} | settings))
        return made[-1]

    yield make
    for clinic in made:
        clinic.close()


@pytest.fixture
def clinic(make_clinic):
    return make_clinic()


@pytest.fixture
def either_clinic(make_clinic, database_url):
    """On SQLite, and on PostgreSQL."""
    return make_clinic(database_url)


@pytest.fixture
def unrendered(monkeypatch):
    """Reports with no outputs, for tests that need many studies."""
    monkeypatch.setattr(ReportStage, "_report", lambda *_: None)
