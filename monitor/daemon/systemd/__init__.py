"""Running under systemd: readiness, reloads, the watchdog, a passed socket and the journal."""
