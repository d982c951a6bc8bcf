"""From the user's source to a table of encoded blocks, and sums over those blocks."""
