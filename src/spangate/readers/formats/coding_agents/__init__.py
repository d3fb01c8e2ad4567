"""The session logs and trajectories of coding agents."""
