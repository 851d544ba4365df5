"""Accuracy of a bundle on held-out rows, through the serving path: python -m benchmarks.accuracy LABELS.csv..."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from screening.engines.choice import EngineChoice, open_engine
from screening.grading import Grader
from screening.model.bundle import Bundle
from training.labelled import read_split


def share(selected: np.ndarray) -> str:
    return f"{selected.mean():.1%} ({selected.sum()}/{len(selected)})"


def main(labels: list[Path], split: str = "test", model: Path | None = None) -> None:
    bundle = Bundle.open(model)
    with TemporaryDirectory() as cache:
        grader = Grader(bundle, open_engine(bundle, EngineChoice.AUTO, Path(cache)), with_views=False)
    for table in labels:
        rows = read_split([table], split)
        findings = [graded.finding for graded in grader.grade(row.path for row in rows)]
        truth = np.array([row.grade for row in rows])
        grades = np.array([-1 if finding.grade is None else finding.grade for finding in findings])
        scores = [finding.p_referable for finding in findings if finding.grade is not None]
        graded, cleared = grades >= 0, np.isin(grades, (0, 1))
        figures = {
            "ungradable": share(~graded),
            "referable, and referred": share(grades[truth >= 2] >= 2),
            "referable, and cleared": share(cleared[truth >= 2]),
            "grade 3-4, and cleared": share(cleared[truth >= 3]),
            "grade 0-1, and cleared": share(cleared[truth < 2]),
            "grade 3-4, and urgent": share(grades[truth >= 3] >= 3),
            "grade 2, and urgent": share(grades[truth == 2] >= 3),
            "AUC, graded only": f"{roc_auc_score(truth[graded] >= 2, scores):.3f}",
            "kappa, graded only": f"{cohen_kappa_score(truth[graded], grades[graded], weights='quadratic'):.2f}",
        }
        print(f"{rows[0].collection}, {split} rows, {grader.engine.name}")
        for name, value in figures.items():
            print(f"  {name:26}{value}")


if __name__ == "__main__":
    typer.run(main)
