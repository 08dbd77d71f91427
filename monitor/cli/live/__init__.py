"""Draws the board of `watch`, and keeps it on the screen."""
