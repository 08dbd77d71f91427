"""The long-running process: it loads the config, starts the sources and sinks, and serves the socket."""
