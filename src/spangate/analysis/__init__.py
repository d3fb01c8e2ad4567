"""The facts about one run that rules and metrics read. Start at `context.RunContext`."""
