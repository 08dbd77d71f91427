"""What all sinks share: the delivery loop, its stored cursor, digests and the hiding of secrets."""
