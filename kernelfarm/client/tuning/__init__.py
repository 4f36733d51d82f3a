"""Searching a benchmark's defines for the quickest configuration that is right."""
