"""Submits to an HTCondor schedd, acts on its jobs and finds their output."""
