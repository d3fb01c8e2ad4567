"""Rules about actions beyond the agent's permissions or limits."""
