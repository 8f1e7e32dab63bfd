"""The one outer loop, and the search for good points around it."""
