"""ROC and calibration curves, as SVG."""

from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from screening.model.tasks import Task
from training.evaluation.bootstrap import Flags, Values, calibration_bins
from training.evaluation.results import UNKNOWN, Answers, Result, labels

_INK = "#14508c"


def curves(results: Sequence[Result], answers: Answers, members: Mapping[str, Answers], task: Task) -> bytes | None:
    """Of graded photographs; None unless they have both positives and negatives."""
    truth = labels(results, task)
    shown = answers.graded & (truth != UNKNOWN)
    scores, positive = answers.scores(task)[shown], truth[shown] > task.decisive
    if positive.all() or not positive.any():
        return None
    # A member's name is the user's text, and must not be read as a formula.
    with rc_context({"text.parse_math": False, "svg.fonttype": "none", "font.size": 9, "axes.edgecolor": "#9aa3af"}):
        figure = Figure(figsize=(7.2, 3.4))
        figure.subplots_adjust(0.075, 0.13, 0.985, 0.92, wspace=0.22)
        roc, calibration = figure.subplots(1, 2)
        _frame(roc, f"ROC, grade {task.cuts[task.decisive]} or worse", "1 - specificity", "Sensitivity")
        lines = roc.plot(*roc_points(scores, positive), color=_INK, linewidth=2, zorder=3)
        for index, member in enumerate(members.values(), start=1):
            lines += roc.plot(*roc_points(member.scores(task)[shown], positive), color=f"C{index}", linewidth=1)
        flagged = answers.classes(task)[shown] > task.decisive
        lines += roc.plot(flagged[~positive].mean(), flagged[positive].mean(), "o", color="black", zorder=4)
        roc.legend(lines, ["Model", *members, "At its threshold"], loc="lower right", frameon=False)

        _frame(calibration, "Calibration (area: photographs)", "Probability given", "Share that are positive")
        bins = [(scores[b].mean(), positive[b].mean(), b.mean()) for b in calibration_bins(scores).T if b.any()]
        given, found, shares = np.array(bins).T
        calibration.plot(given, found, color=_INK, linewidth=1)
        calibration.scatter(given, found, 8 + 300 * shares, color=_INK, clip_on=False, zorder=3)
        svg = BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def roc_points(scores: Values, positive: Flags) -> tuple[Values, Values]:
    """False and true positive rates, at each threshold."""
    thresholds = np.append(np.unique(scores), np.inf)
    false, true = (
        1 - np.searchsorted(np.sort(side), thresholds) / len(side) for side in (scores[~positive], scores[positive])
    )
    return false, true


def _frame(axes: Axes, title: str, across: str, up: str) -> None:
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.plot((0, 1), (0, 1), ":", color="#9aa3af", linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
