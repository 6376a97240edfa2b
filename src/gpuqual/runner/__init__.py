"""Runs probes in child processes, and keeps what they measure."""
