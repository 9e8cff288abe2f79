"""Neural dynamics fitted to time courses."""
