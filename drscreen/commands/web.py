"""Commands that show results."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from drscreen.commands.options import Config, Engine, Json, Model
from screening.engines.choice import EngineChoice

app = typer.Typer()


@app.command()
def demo(
    photographs: Annotated[list[Path] | None, Argument(help="Your own folder, files or CSV list.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to put the reports.")] = Path("drscreen-demo"),
    model: Model = None,
    engine: Engine = EngineChoice.AUTO,
) -> None:
    """Run the whole loop against a built-in PACS."""
    from drscreen.demo.run import run_demo

    raise typer.Exit(run_demo(photographs or [], out, model, engine))


@app.command()
def reports(
    config: Config = None,
    as_json: Json = False,
    limit: Annotated[int, Option(min=1, help="How many of the latest studies.")] = 50,
) -> None:
    """List the service's latest studies, with their outcome and delivery."""
    from drscreen.service import list_reports

    list_reports(config, as_json=as_json, limit=limit)
