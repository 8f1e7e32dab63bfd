"""Proving a global optimum: branch and bound, with a rule for each structure."""
