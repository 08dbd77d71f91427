"""The web page: a server on loopback that shows what the daemon knows. It is a client of the socket."""
