"""The views of the store that take more than one query: a wait, the board of `watch`, and a report."""
