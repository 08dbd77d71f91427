"""Runs scripts and reads files, on this machine or over SSH."""
