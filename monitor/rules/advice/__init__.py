"""Says why jobs went wrong, and what to request next time."""
