#!/usr/bin/env python3
"""Measures a particle's mass from made-up events. It fails for a mass that its detector does not cover."""

import argparse
import random
import statistics
import sys

HIGHEST_MASS = 800

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mass", type=float, required=True)
parser.add_argument("--seed", type=int, required=True)
arguments = parser.parse_args()

random.seed(arguments.seed)
events = [random.gauss(arguments.mass, 10) for _ in range(1_000_000)]
seen = [event for event in events if event < HIGHEST_MASS]
if not seen:
    sys.exit("No event is in the detector's range.")
print(f"mass = {statistics.fmean(seen):.2f}, from {len(seen)} events")
