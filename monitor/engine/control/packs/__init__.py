"""Submits packs, keeps their allocations going, and acts on their tasks."""
