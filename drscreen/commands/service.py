"""Commands that run the service."""

from typing import Annotated

import typer
from typer import Option

from drscreen.commands.options import Config

app = typer.Typer()


@app.command()
def serve(
    config: Config = None,
    role: Annotated[
        list[str] | None, Option(help="Run only listener, grade, report, deliver, web or dispatcher; repeatable.")
    ] = None,
) -> None:
    """Receive studies over DICOM, screen them and send the reports back."""
    from drscreen.service import run_service

    run_service(config, role or [])


@app.command()
def resend(config: Config = None) -> None:
    """Try again everything that a destination refused or that was parked."""
    from drscreen.service import resend_stuck

    resend_stuck(config)
