"""Statistics of a set of facts."""
