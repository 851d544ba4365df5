"""The words and colours that every output shares. All of it is ASCII, so it fits any character set."""

from dataclasses import dataclass

from screening.findings import Eye, Grade, Outcome

RED, ORANGE, GREEN, SLATE = "#B3261E", "#B45309", "#1B6E46", "#4B4F8F"

DISCLAIMER = (
    "Automated result, not reviewed by a clinician. drscreen is not a cleared medical device. "
    "Macular oedema and other eye diseases are not assessed."
)
HEAT_MAP_NOTE = "The heat map shows what raised the referral score (Grad-CAM). It is not a map of lesions."

GRADES = {
    Grade.NONE: "No apparent retinopathy",
    Grade.MILD: "Mild non-proliferative retinopathy",
    Grade.MODERATE: "Moderate non-proliferative retinopathy",
    Grade.SEVERE: "Severe non-proliferative retinopathy",
    Grade.PROLIFERATIVE: "Proliferative retinopathy",
}
EYES = {Eye.RIGHT: "Right eye", Eye.LEFT: "Left eye", None: "Eye not stated"}


@dataclass(frozen=True)
class Verdict:
    short: str
    headline: str
    advice: str
    colour: str


VERDICTS = {
    Outcome.REFER_URGENT: Verdict(
        "Refer urgently", "Refer urgently", "Signs of severe or proliferative diabetic retinopathy.", RED
    ),
    Outcome.REFER: Verdict("Refer", "Refer to ophthalmology", "Signs of moderate diabetic retinopathy.", ORANGE),
    Outcome.NOT_REFERABLE: Verdict(
        "Not referable",
        "No referable retinopathy found",
        "Screen again at the programme's usual interval, or sooner if sight changes.",
        GREEN,
    ),
    Outcome.INCONCLUSIVE: Verdict(
        "Not screened", "Not screened: repeat the photographs or refer", "Retinopathy has not been ruled out.", SLATE
    ),
    Outcome.NOT_APPLICABLE: Verdict("Not applicable", "Not applicable", "There is nothing to screen.", SLATE),
}
WITHDRAWN = Verdict(
    "Withdrawn",
    VERDICTS[Outcome.INCONCLUSIVE].headline,
    "The earlier report is withdrawn. Do not rely on it.",
    SLATE,
)


def percent(probability: float) -> str:
    """Never 0% or 100%, which no model can promise."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"
