"""`watch`: what it knows, how it keeps that current, and how it is drawn."""
