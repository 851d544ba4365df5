"""The stages a study passes through: intake, grade, report and deliver."""
