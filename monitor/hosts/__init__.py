"""Run scripts and read files, on this machine or over SSH."""
