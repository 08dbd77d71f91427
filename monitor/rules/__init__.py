"""What evidence means for a job: no I/O, and no clock."""
