"""Several trackers on one database: what they must agree on, and which of them leads."""
