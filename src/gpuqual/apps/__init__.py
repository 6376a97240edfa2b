"""The application suite: one workload a folder. `suite.py` lists them, and `timing.py` runs one."""
