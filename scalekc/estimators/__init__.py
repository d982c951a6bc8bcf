"""One short file for each estimand."""
