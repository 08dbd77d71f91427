"""Decides when a group of jobs is over, whether it succeeded, and when a job deserves an alert."""
