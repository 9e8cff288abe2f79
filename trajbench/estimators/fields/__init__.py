"""Fields and flows fitted to velocities."""
