"""Measure a bundle on graded photographs, through the serving path."""
