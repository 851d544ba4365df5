"""The commands and their options. Each imports its work when it runs, so that all start quickly."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from screening.engines.choice import EngineChoice
from screening.errors import ConfigError, DrscreenError
from screening.logs import configure_logging
from screening.release import NAME, VERSION

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
engine_app = typer.Typer(no_args_is_help=True, help="Prepare what runs the network.")
models_app = typer.Typer(no_args_is_help=True, help="Choose the model that the service grades with.")
app.add_typer(engine_app, name="engine")
app.add_typer(models_app, name="models")

Config = Annotated[Path | None, Option("--config", metavar="FILE", envvar="DRSCREEN_CONFIG", help="A TOML file.")]
Json = Annotated[bool, Option("--json", help="Print one line of JSON for each study.")]
Model = Annotated[Path | None, Option(metavar="DIR", envvar="DRSCREEN_MODEL", help="A model bundle of your own.")]
Engine = Annotated[EngineChoice, Option(envvar="DRSCREEN_ENGINE", help="What runs the network.")]
SiteEngine = Annotated[EngineChoice | None, Option(envvar="DRSCREEN_ENGINE", help="What runs the network.")]
Rows = Literal["train", "val", "test", "all"]
Layout = Annotated[str | None, Option(metavar="NAME", help="Read each folder as this published set.")]
_DATA = "Lists of graded photographs (CSV or spreadsheet), or folders with --layout."


def _print_version(wanted: bool) -> None:
    if wanted:
        print(NAME, VERSION)
        raise typer.Exit


@app.callback()
def drscreen(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Diabetic-retinopathy screening for a hospital's PACS. Not a cleared medical device."""
    configure_logging(logging.INFO)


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
def screen(
    paths: Annotated[list[Path] | None, Argument(help="DICOM or picture files, folders and CSV lists.")] = None,
    as_json: Json = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write each study's reports here.")] = None,
    left: Annotated[list[Path] | None, Option(metavar="FILE", help="A picture of the left eye; repeatable.")] = None,
    right: Annotated[list[Path] | None, Option(metavar="FILE", help="A picture of the right eye; repeatable.")] = None,
    patient: Annotated[str, Option(metavar="ID", help="Whose eyes --left and --right are.")] = "",
    model: Model = None,
    engine: Engine = EngineChoice.AUTO,
) -> None:
    """Screen files and folders, with no server. Exits 1 if some file is unreadable."""
    from drscreen.screen import label_eyes, run_screen

    labels = label_eyes(left or [], right or [], patient)
    raise typer.Exit(run_screen(paths or [], labels, as_json=as_json, out=out, model=model, engine=engine))


@app.command()
def serve(
    config: Config = None,
    role: Annotated[
        list[str] | None, Option(help="Run only listener, grade, report, deliver or dispatcher; repeatable.")
    ] = None,
) -> None:
    """Receive studies over DICOM, screen them and send the reports back."""
    from drscreen.service import run_service

    run_service(config, role or [])


@app.command()
def reports(
    config: Config = None,
    as_json: Json = False,
    limit: Annotated[int, Option(min=1, help="How many of the latest studies.")] = 50,
) -> None:
    """List the service's latest studies, with their outcome and delivery."""
    from drscreen.service import list_reports

    list_reports(config, as_json=as_json, limit=limit)


@app.command()
def resend(config: Config = None) -> None:
    """Try again everything that a destination refused or that was parked."""
    from drscreen.service import resend_stuck

    resend_stuck(config)


@contextmanager
def _train_extra(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(f"{command} needs the 'train' extra, and {error.name} is not installed") from error


@app.command()
def train(
    recipe: Annotated[Path, Argument(help="A TOML recipe, or the name of a built-in one.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to put the run and its bundle.")] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one of the recipe's values; repeatable.")
    ] = None,
    data: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A list of graded photographs to train on; repeatable.")
    ] = None,
) -> None:
    """Train a model from a recipe, and make a calibrated bundle of it."""
    with _train_extra("train"):
        from training.train import train as run_recipe  # type: ignore[import-not-found,import-untyped,unused-ignore]

    run_recipe(recipe, out, overrides or [], data or [])


@app.command()
def export(
    weights: Annotated[list[Path], Argument(help="Safetensors files, each named after its timm architecture.")],
    labels: Annotated[list[Path], Option(metavar="CSV", help="Graded photographs to calibrate on; repeatable.")],
    name: Annotated[str, Option(help="What reports will call the model.")],
    out: Annotated[Path, Option(metavar="DIR", help="The bundle's folder.")],
    trained_on: Annotated[list[str] | None, Option(help="A data set to credit; repeatable.")] = None,
) -> None:
    """Make a calibrated model bundle from trained weights."""
    with _train_extra("export"):
        from training.export import make_bundle

    bundle = make_bundle(name, weights, labels, trained_on or [])
    bundle.save(out)
    print(f"Wrote {out}: {bundle.manifest.metrics}")


@app.command()
def evaluate(
    data: Annotated[list[Path] | None, Argument(help=_DATA)] = None,
    model: Model = None,
    engine: Engine = EngineChoice.AUTO,
    split: Annotated[
        Literal["train", "val", "test", "unseen", "all"] | None,
        Option(help="Which rows. By default test, or all where a list has no splits."),
    ] = None,
    layout: Layout = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    lesions: Annotated[Path | None, Option(metavar="DIR", help="Score heat maps on its images/ and masks/.")] = None,
) -> None:
    """Measure a model on graded photographs, exactly as the service would score them."""
    from drscreen.evaluate import run_evaluate

    run_evaluate(
        data or [], layout=layout, split=split, lesions=lesions, model=model, engine=engine, out=out, as_json=as_json
    )


@app.command()
def calibrate(
    data: Annotated[list[Path], Argument(help=_DATA)],
    name: Annotated[str, Option(help="What reports will call the new model.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for its bundle.")],
    config: Config = None,
    model: Model = None,
    engine: SiteEngine = None,
    split: Annotated[Rows | None, Option(help="Which rows. By default val, or all where a list has no splits.")] = None,
    layout: Layout = None,
) -> None:
    """Refit a model's probabilities and thresholds to your own graded photographs, with no training."""
    from drscreen.calibrate import run_calibrate
    from drscreen.engine import choose

    run_calibrate(*choose(config, model, engine), data, layout=layout, split=split, name=name, out=out)


@engine_app.command()
def build(config: Config = None, model: Model = None, engine: SiteEngine = None) -> None:
    """Build and check a model's engine ahead of time: for serve with --config, and otherwise for screen."""
    from drscreen.engine import build_engine, choose

    build_engine(*choose(config, model, engine))


@models_app.command("list")
def list_models(config: Config = None, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Show the active model, those before it, and every change."""
    from drscreen import models

    models.list_models(config, as_json=as_json)


@models_app.command()
def promote(
    bundle: Annotated[Path, Argument(help="The new bundle's folder.")],
    data: Annotated[list[Path], Argument(help=_DATA)],
    config: Config = None,
    split: Annotated[Rows | None, Option(help="Which rows. By default test, or all where a list has none.")] = None,
    layout: Layout = None,
    min_sensitivity: Annotated[
        float | None,
        Option(min=0.8, max=1, metavar="SHARE", help="Accept less sensitivity than the active model's, down to this."),
    ] = None,
) -> None:
    """Make a bundle the active model. Exits 1 if it is worse than the active one on patients that neither has seen."""
    from drscreen import models

    raise typer.Exit(models.promote(config, bundle, data, layout=layout, split=split, min_sensitivity=min_sensitivity))


@models_app.command()
def rollback(config: Config = None) -> None:
    """Undo the latest promotion."""
    from drscreen import models

    models.roll_back(config)


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name=NAME)
    except (DrscreenError, OSError) as error:
        print(f"{NAME}: {error}", file=sys.stderr)
        sys.exit(2)
