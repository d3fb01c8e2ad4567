"""The code that runs inside a trial's process. It starts at `main.run_job`.

Where trials cannot be forked, each one imports this package again, so keep its imports light.
"""
