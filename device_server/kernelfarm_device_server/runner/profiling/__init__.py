"""What a runner does to find out why a kernel on the host's own cores takes as long as it does."""
