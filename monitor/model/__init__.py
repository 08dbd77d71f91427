"""Plain data, shared by every other layer."""
