"""Solving the convex subproblem of one piece, by the back end that suits it."""
