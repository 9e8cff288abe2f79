"""Methods since the review, and our own."""
