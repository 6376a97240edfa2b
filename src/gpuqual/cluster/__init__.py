"""Qualifying many hosts: launchers, and the schedule of pairs. It blames nothing; the judge does."""
