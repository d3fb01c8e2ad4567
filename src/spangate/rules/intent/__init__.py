"""Rules about goals that were misunderstood or not met in the answer."""
