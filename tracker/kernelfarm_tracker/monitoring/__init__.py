"""What operators see of a running tracker: metrics, probes, health and logs."""
