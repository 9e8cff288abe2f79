"""Running calls in other processes, under limits. Nothing here knows what a call does."""
