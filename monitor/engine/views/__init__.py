"""The answers to `wait`, `watch` and `report`, worked out from the store."""
