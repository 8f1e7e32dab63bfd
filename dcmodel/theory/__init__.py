"""The theorems: their hypotheses, evaluated at a point, and their conclusions."""
