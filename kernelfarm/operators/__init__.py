"""The built-in benchmarks: operators, networks and suites. Their kernels are written by the builder."""
