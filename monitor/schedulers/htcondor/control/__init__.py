"""Submits HTCondor jobs, acts on them, and finds their output."""
