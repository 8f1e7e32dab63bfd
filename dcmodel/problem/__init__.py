"""A model as numbers: the objective, W and the DC constraints, over one vector x."""
