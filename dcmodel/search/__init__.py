"""Looking for a better stationary point than the first one found."""
