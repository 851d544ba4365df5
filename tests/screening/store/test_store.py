import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text, update

from screening.errors import ConfigError
from screening.store import jobs
from screening.store.database import Database
from screening.store.tables import Base, Job, JobKind, Study


@pytest.fixture
def database(database_url, tmp_path):
    database = Database(database_url, tmp_path)
    with database.writing() as session:
        details = dict.fromkeys(("patient_id", "issuer", "patient_name", "accession", "study_date"), "")
        session.add(Study(uid="1.2", received_at=0, **details))
    yield database
    database.engine.dispose()


def do(database, action, *arguments, **options):
    with database.writing() as session:
        return action(session, *arguments, **options)


def expire_leases(database):
    do(database, lambda session: session.execute(update(Job).values(leased_until=0)))


def test_the_migrations_build_the_schema(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_later_release_is_left_alone(database, database_url, tmp_path):
    do(database, lambda session: session.execute(text("UPDATE alembic_version SET version_num = '999'")))
    with pytest.raises(ConfigError, match="later release"):
        Database(database_url, tmp_path)


def test_sqlite_syncs_every_commit_and_is_private(tmp_path):
    with Database(None, tmp_path / "var").reading() as session:
        assert session.scalar(text("PRAGMA synchronous")) == 2
        files = [tmp_path / "var", *(tmp_path / "var").glob("drscreen.sqlite*")]
        assert [file for file in files if file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def test_no_job_goes_to_two_workers(database):
    for number in range(60):
        do(database, jobs.request, JobKind.GRADE, 1, str(number))
    with ThreadPoolExecutor(6) as threads:
        batches = list(threads.map(lambda _: do(database, jobs.claim, JobKind.GRADE, 4), range(20)))
    assert sorted(int(lease.subject) for batch in batches for lease in batch) == list(range(60))


def test_a_worker_that_lost_its_lease_cannot_finish(database):
    do(database, jobs.request, JobKind.GRADE, 1)
    (slow,) = do(database, jobs.claim, JobKind.GRADE, 1)
    expire_leases(database)
    (fresh,) = do(database, jobs.claim, JobKind.GRADE, 1)
    assert not do(database, jobs.finish, slow)
    assert do(database, jobs.finish, fresh)


def test_a_renewed_lease_is_not_taken(database):
    do(database, jobs.request, JobKind.GRADE, 1)
    leases = do(database, jobs.claim, JobKind.GRADE, 1)
    expire_leases(database)
    do(database, jobs.renew, leases)
    assert do(database, jobs.claim, JobKind.GRADE, 1) == []


def test_a_request_during_a_run_makes_it_run_again(database):
    do(database, jobs.request, JobKind.REPORT, 1)
    (lease,) = do(database, jobs.claim, JobKind.REPORT, 1)
    do(database, jobs.request, JobKind.REPORT, 1)
    assert not do(database, jobs.finish, lease)
    assert do(database, jobs.has_work, JobKind.REPORT)


def test_a_report_waits_for_grading(database):
    do(database, jobs.request, JobKind.GRADE, 1)
    do(database, jobs.request, JobKind.REPORT, 1)
    (lease,) = do(database, jobs.claim, JobKind.GRADE, 1)
    assert not do(database, jobs.has_work, JobKind.REPORT)
    do(database, jobs.finish, lease)
    assert do(database, jobs.has_work, JobKind.REPORT)


def test_failures_back_off_up_to_a_minute_and_never_give_up(database):
    waits = []
    for _ in range(9):
        do(database, jobs.request, JobKind.DELIVER, 1)
        (lease,) = do(database, jobs.claim, JobKind.DELIVER, 1)
        assert not lease.exhausted
        waits.append(round(do(database, lambda session, lease=lease: jobs.fail(session, lease, "away") - time.time())))
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60, 60]
