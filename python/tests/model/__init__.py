"""A NumPy model of tensor arithmetic, and random expressions that are checked against it."""
