"""The verifier. Every claim that dcmodel makes is recomputed here from the data."""
