"""The logs and results of evaluation harnesses."""
