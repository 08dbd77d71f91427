"""Reads a source's logs, polls its scheduler, and commits what they say about its jobs."""
