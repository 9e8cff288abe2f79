"""Methods for cells with positions."""
