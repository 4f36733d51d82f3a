"""What confines users' code in a worker's children. docs/farm/security.md says what it stops, and what it doesn't."""
