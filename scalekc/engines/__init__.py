"""How the kernel products of one block are evaluated."""
