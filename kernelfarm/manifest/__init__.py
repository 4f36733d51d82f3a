"""From a benchmark's description to jobs. docs/reference/manifest.md is the reference."""
