"""What a policy is, and what it does about a job that has gone wrong."""
