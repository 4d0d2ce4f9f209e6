"""report.html: one file that opens offline, for a run or a sweep."""
