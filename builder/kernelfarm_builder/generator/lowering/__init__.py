"""Prints scheduled code in each back end's language."""
