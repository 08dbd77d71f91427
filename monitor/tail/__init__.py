"""Follow many growing files on one host."""
