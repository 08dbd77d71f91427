"""A module per command, with a function of the same name. Only the one that is run gets imported."""
