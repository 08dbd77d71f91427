"""A report as tables, as a spreadsheet and as a page."""
