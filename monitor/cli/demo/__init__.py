"""The recorded campaign that `jobtrail demo` plays into a log."""
