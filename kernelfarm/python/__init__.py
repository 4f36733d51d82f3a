"""Runs users' Python, in an environment's child process. That has only NumPy and the user's own packages."""
