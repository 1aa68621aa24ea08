"""From a matrix of spots to their fractions, one slide at a time."""
