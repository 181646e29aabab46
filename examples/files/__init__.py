"""Two procedures written as graph files. `shop` has the functions that the refund calls."""
