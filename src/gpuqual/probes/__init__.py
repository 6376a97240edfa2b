"""The probes. `schedule.py` lists them in the order that they run."""
