"""Grades one run into its card. Figures on many cards are in `spangate.results`."""
