"""Solving the convex subproblem of one piece, by one of three back ends."""
