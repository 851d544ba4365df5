"""Graded photographs: where they come from, and which side of a split they are on."""
