"""Back up a running site into a folder, and restore it.

A backup has the layout of a data folder, whatever it was taken from: a SQLite database, `spool/` and `models/`.
"""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout
from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from screening.config import Settings
from screening.errors import ConfigError
from screening.files import make_directory, replace_durably, write_durably
from screening.lookahead import map_ahead
from screening.review.pseudonyms import Pseudonyms
from screening.service.site import Site, open_spool
from screening.store import access_tables, review_tables  # noqa: F401
from screening.store.database import FILE_NAME, Database
from screening.store.spool import FolderSpool, Spool
from screening.store.tables import Base, Study, Tombstone
from screening.upkeep.orphans import named_files

# Not FILE_NAME, so that a live data folder is never taken for a backup, or the other way round.
SNAPSHOT = "snapshot.sqlite"
_MARK = ".drscreen-backup"
_THREADS = 8


@dataclass(frozen=True)
class Copied:
    studies: int
    files: int
    # Named by the database, and not in the spool.
    missing: list[str]


def back_up(settings: Settings, folder: Path) -> Copied:
    """Make `folder` a backup, or bring it up to date. Until that is done, the one that it held stays whole."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise ConfigError(f"{folder} holds other files; choose an empty folder, or an earlier backup")
    # A backup before an upgrade must not be what migrates the database.
    with closing(Database(settings.database_url, settings.data_dir, migrate=False)) as database, _locked(folder):
        if not database.is_current():
            raise ConfigError("the database is another release's, or empty; back it up with the release that made it")
        _claim(folder, database)
        copy = FolderSpool(folder / "spool")
        # Retention may delete a study between its rows and its files. The second snapshot is without it.
        for last in (False, True):
            with _scratch_database(folder / "partial") as snapshot:
                with database.snapshot() as source, snapshot.writing() as target:
                    _copy_rows(source, target)
                copied, wanted = _copy_files(snapshot, open_spool(settings), copy)
                if copied.missing and not last:
                    continue
                _copy_models(settings.data_dir, folder)
                snapshot.close()
                replace_durably(folder / "partial" / FILE_NAME, folder / SNAPSHOT)
                break
        # So that what was deleted or erased leaves the backup too.
        copy.delete([key for key, _ in copy.contents() if key not in wanted])
    return copied


def restore(settings: Settings, folder: Path) -> Copied:
    """Into a site that holds nothing yet, of any kind. The rows come last and at once, so it is safe to repeat."""
    if not (folder / SNAPSHOT).exists():
        raise ConfigError(f"{folder} holds no {SNAPSHOT}, so it is not a finished backup")
    site = Site.open(settings)
    with closing(site.database), TemporaryDirectory(dir=settings.data_dir) as scratch:
        with site.database.reading() as session:
            if any(session.scalar(select(table.id).limit(1)) for table in (Study, Tombstone, access_tables.User)):
                raise ConfigError("this site already has studies or users; restore into a new data_dir and database")
        # A copy, since one from an earlier release is migrated.
        shutil.copyfile(folder / SNAPSHOT, Path(scratch, FILE_NAME))
        with closing(Database(None, Path(scratch))) as snapshot:
            copied, _ = _copy_files(snapshot, FolderSpool(folder / "spool"), site.spool)
            _copy_models(folder, settings.data_dir)
            with snapshot.reading() as source, site.database.writing() as target:
                _copy_rows(source, target)
    return copied


def _claim(folder: Path, database: Database) -> None:
    """After a loss, the nightly backup of a new and empty site must not replace the one that could mend it."""
    with database.reading() as session:
        site = Pseudonyms(session).of("site").encode()
    if (folder / _MARK).read_bytes() not in (b"", site):
        raise ConfigError(f"{folder} is the backup of another database; restore it, or choose another folder")
    write_durably(folder / _MARK, site)


def _copy_rows(source: Session, target: Session) -> None:
    tables = Base.metadata.sorted_tables
    for table in reversed(tables):
        target.execute(table.delete())
    for table in tables:
        for rows in source.execute(select(table), execution_options={"yield_per": 2000}).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])
        if target.get_bind().dialect.name == "postgresql" and table.autoincrement_column is not None:
            sequence = func.pg_get_serial_sequence(table.name, "id")
            target.execute(select(func.setval(sequence, func.max(table.c.id))))


def _copy_files(snapshot: Database, source: Spool, target: Spool) -> tuple[Copied, set[str]]:
    """Those that `snapshot` names, which it also returns."""
    with snapshot.reading() as session:
        wanted, studies = set(named_files(session)), session.scalar(select(func.count(Study.id)))
    new = sorted(wanted.difference(key for key, _ in target.contents()))

    def copy(key: str) -> str | None:
        try:
            content = source.read(key)
        except FileNotFoundError:
            return key
        target.write(key, content)
        return None

    missing = list(filter(None, map_ahead(copy, new, threads=_THREADS, ahead=2 * _THREADS)))
    return Copied(studies or 0, len(new) - len(missing), missing), wanted


def _copy_models(source: Path, target: Path) -> None:
    # The history last, since it names the bundles.
    for file in sorted((source / "models").rglob("*"), key=lambda file: file.name == "history.json"):
        if file.is_file() and file.suffix != ".lock":
            write_durably(target / file.relative_to(source), file.read_bytes())


@contextmanager
def _scratch_database(folder: Path) -> Iterator[Database]:
    shutil.rmtree(folder, ignore_errors=True)
    try:
        with closing(Database(None, folder)) as database:
            yield database
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    make_directory(folder)
    (folder / _MARK).touch(mode=0o600)
    try:
        with FileLock(folder / "backup.lock", timeout=0):
            yield
    except Timeout:
        raise ConfigError(f"another backup is being written to {folder}") from None
