"""The outer loop and its safeguards, at one value of the Parameters or along a path."""
