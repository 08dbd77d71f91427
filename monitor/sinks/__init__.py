"""The sinks, which send events out of the daemon. Each has one file here, and `delivery` has what they share."""
