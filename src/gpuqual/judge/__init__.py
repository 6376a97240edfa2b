"""Judges evidence. It touches no device, file or clock."""
