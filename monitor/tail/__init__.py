"""Follows many growing files on one host."""
