"""cvxpy expressions as numeric graphs over one flat vector."""
