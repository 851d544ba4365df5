"""Logging that keeps patient data out."""

import logging
import warnings


def configure_logging(level: int | str, prefix: str = "") -> None:
    """Log to standard error."""
    logging.basicConfig(level=logging.WARNING, format=f"{prefix}%(levelname)s %(message)s", force=True)
    for package in ("drscreen", "screening", "workers", "training"):
        logging.getLogger(package).setLevel(level)
    # These quote the values that they find fault with, names and IDs among them.
    for library in ("pydicom", "highdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=library)
