"""Reads the journals of sampled jobs, and works out what their samples say."""
