"""The public calls, from their options to their results."""
