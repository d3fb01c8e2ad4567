"""Decides by code, after the agent has ended, whether its task was done."""
