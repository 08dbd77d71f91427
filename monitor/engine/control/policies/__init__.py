"""Retries jobs by policy: finds those that go wrong, has the rules decide, and carries that out once."""
