"""Starts, confines and ends the processes of trials."""
