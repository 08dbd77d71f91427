"""Polls an HTCondor schedd with condor_q and condor_history."""
