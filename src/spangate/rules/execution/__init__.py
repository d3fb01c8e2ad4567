"""Rules about failures of tools, models and the agent itself."""
