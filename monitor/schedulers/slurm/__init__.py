"""The back end for Slurm. No code outside this package knows Slurm's commands or states."""
