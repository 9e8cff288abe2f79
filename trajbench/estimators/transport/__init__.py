"""Methods that couple snapshots by optimal transport."""
