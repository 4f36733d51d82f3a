"""The patterns on a CPU: tasks for the cores, and explicit vectors within a task."""
