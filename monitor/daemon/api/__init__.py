"""HTTP on the Unix socket."""
