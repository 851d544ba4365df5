"""What every stage works on."""

from dataclasses import dataclass

from screening.config import Settings
from screening.store.database import Database
from screening.store.spool import Spool


@dataclass(frozen=True)
class Site:
    settings: Settings
    database: Database
    spool: Spool

    @classmethod
    def open(cls, settings: Settings) -> "Site":
        return cls(settings, Database(settings.database_url, settings.data_dir), Spool(settings.data_dir / "spool"))
