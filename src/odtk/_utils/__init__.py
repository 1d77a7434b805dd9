"""Plumbing that knows nothing of detection: files, devices, processes and progress."""
