"""All that knows HTCondor."""
