"""What a method returns, and everything that is derived from it."""
