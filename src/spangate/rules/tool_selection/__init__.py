"""Rules about wrong tools, and expected tools that were not called."""
