"""Methods that put the cells of one snapshot in order."""
