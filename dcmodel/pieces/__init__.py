"""A(w): the ties of a function at a point, and the pieces they allow."""
