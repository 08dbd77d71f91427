"""The systemd units and starter config that `jobtrail service install` writes."""
