"""Programs that not every machine has."""

import shutil

import pytest


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
