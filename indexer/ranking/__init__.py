"""Orders, explains, judges, groups and evaluates what a store retrieves."""
