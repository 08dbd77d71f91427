"""Parses HTCondor user logs into observations."""
