"""Deciding whether a point is stationary, and showing the evidence."""
