"""The regressions that estimators compose, and their tuning."""
