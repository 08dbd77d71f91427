"""Adds finished groups and alerts to the event stream."""
