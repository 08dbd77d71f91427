"""The back end for HTCondor. No code outside this package knows HTCondor's commands or log formats."""
