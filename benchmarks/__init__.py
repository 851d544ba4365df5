"""Speed, beside what a team would write instead. docs/performance.md has the method."""
