"""The runner and the checker as they are in a Python environment, where only NumPy and the user's packages exist."""
