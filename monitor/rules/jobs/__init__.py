"""The state machine that turns log events and job ads into changes of a job's status."""
