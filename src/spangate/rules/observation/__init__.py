"""Rules about results that were ignored or misread."""
