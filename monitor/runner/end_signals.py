"""The signals by which a job ends itself when its command can't be run.

Every scheduler records a job's signal, and programs don't use these, so they can't be taken for the command's own end.
"""

NO_PYTHON_SIGNAL = 58
NO_APPTAINER_SIGNAL = 59
PRE_RUN_SIGNAL = 60
