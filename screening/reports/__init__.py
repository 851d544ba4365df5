"""What goes back to the PACS: structured report, heat maps and PDF."""
