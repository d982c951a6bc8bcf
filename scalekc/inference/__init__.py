"""Effects, their intervals and bands, and their plots."""
