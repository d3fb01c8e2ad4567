"""Rules about the order of steps, loops and wasted work."""
