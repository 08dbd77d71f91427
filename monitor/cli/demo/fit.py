"""Stands for a fit of one mass and seed. A mass of 700 needs more memory than the others, and 900 meets a bug."""

import sys
import time

if __name__ == "__main__":
    mass, seed = map(int, sys.argv[1:])
    events = b"x" * (70 + seed if mass == 700 else 20 + mass // 100) * 2**20
    for step in range(1, 4):
        time.sleep(0.9 + seed / 10)
        print(f"step {step}: {len(events):,} events", flush=True)
        if mass == 900:
            sys.exit("ValueError: mass 900 is outside the calibration table")
    print(f"mass = {mass + seed / 10}")
