"""Pure rules for packs, whose many tasks share a few allocations."""
