"""Whether a candidate may replace the active model: both on the same photographs, each at its own thresholds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from screening.errors import ConfigError
from screening.findings import Grade, Status
from screening.model.manifest import Manifest
from training.data.labelled import Labelled
from training.evaluation.bootstrap import Bootstrap, Estimate, mean
from training.evaluation.figures import SERVICE_TITLES, service_shares
from training.evaluation.results import Answers, Result

# With fewer, a model can miss one patient in ten and quite likely show no miss at all.
MIN_PATIENTS = 30
MIN_SEVERE_PATIENTS = 10


@dataclass(frozen=True)
class Limit:
    more_is_better: bool
    # The most that the candidate may be worse on these photographs.
    tolerance: float
    # The most that it may be worse at the far end of the 95% interval.
    margin: float


LIMITS = {
    "referable_referred": Limit(more_is_better=True, tolerance=0, margin=0.05),
    "referable_cleared": Limit(more_is_better=False, tolerance=0, margin=0.05),
    "severe_cleared": Limit(more_is_better=False, tolerance=0, margin=0.05),
    "healthy_cleared": Limit(more_is_better=True, tolerance=0.02, margin=0.10),
    "not_graded": Limit(more_is_better=False, tolerance=0.02, margin=0.10),
}
_SENSITIVITY = ("referable_referred", "referable_cleared")


@dataclass(frozen=True)
class Difference:
    before: Estimate
    after: Estimate
    # How much worse `after` is; below zero when it is better.
    loss: Estimate


Comparison = dict[str, Difference]


def compare(before: Sequence[Result], old: Manifest, after: Sequence[Result], new: Manifest) -> Comparison:
    """Of two models' results for the same rows."""
    bootstrap = Bootstrap([result.row.patient for result in before])
    olds, news = service_shares(before, Answers.of(before, old)), service_shares(after, Answers.of(after, new))
    comparison = {}
    for name, limit in LIMITS.items():
        (among, was), (_, now) = olds[name], news[name]
        losses = was.astype(float) - now if limit.more_is_better else now.astype(float) - was
        loss = bootstrap.estimate(among, mean(losses[among]))
        comparison[name] = Difference(bootstrap.share(among, was), bootstrap.share(among, now), loss)
    return comparison


def objections(comparison: Comparison, min_sensitivity: float | None = None) -> list[str]:
    """Why the candidate must not be promoted. `min_sensitivity` stands in for the active model's sensitivity."""
    found = []
    for name, difference in comparison.items():
        limit, loss, title = LIMITS[name], difference.loss, SERVICE_TITLES[name]
        if min_sensitivity and name in _SENSITIVITY:
            continue
        if loss.value is None or loss.high is None:
            found.append(f"{title}: no photograph shows this")
        elif loss.value > limit.tolerance or (not limit.tolerance and _counts_worse(difference, limit)):
            found.append(f"{title}: worse by {100 * loss.value:.1f} points (limit {100 * limit.tolerance:g})")
        elif loss.high > limit.margin:
            found.append(
                f"{title}: may be worse by {100 * loss.high:.1f} points (limit {100 * limit.margin:g}); "
                "it takes more patients to tell"
            )
    low = comparison["referable_referred"].after.low or 0
    # Written so that NaN fails.
    if min_sensitivity and not low >= min_sensitivity:
        found.append(
            f"{SERVICE_TITLES['referable_referred']}: may be as low as {low:.1%} (limit {min_sensitivity:.1%})"
        )
    return found


def _counts_worse(difference: Difference, limit: Limit) -> bool:
    """One more miss among tens of thousands is lost when shares are rounded."""
    gain = (difference.after.count or 0) - (difference.before.count or 0)
    return gain < 0 if limit.more_is_better else gain > 0


def graded_rows(*results: Iterable[Result]) -> list[Labelled]:
    """The rows that some model gave a grade. The others cannot tell two models apart."""
    return [result.row for each in results for result in each if result.status is Status.GRADED]


def require_patients(rows: Sequence[Labelled], purpose: str, *, severe: int = 0) -> None:
    truths = [(row.patient, row.truth) for row in rows if row.truth]
    groups = {
        "grade 0-1": (MIN_PATIENTS, {patient for patient, truth in truths if truth.highest < Grade.MODERATE}),
        "grade 2-4": (MIN_PATIENTS, {patient for patient, truth in truths if truth.lowest >= Grade.MODERATE}),
        "grade 3-4": (severe, {patient for patient, truth in truths if truth.lowest >= Grade.SEVERE}),
    }
    short = [f"{len(found)} with {name} (it takes {n})" for name, (n, found) in groups.items() if len(found) < n]
    if short:
        raise ConfigError(f"too few patients {purpose}: {', '.join(short)}")
