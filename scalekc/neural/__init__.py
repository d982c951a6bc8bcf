"""Networks that learn features for a closed-form last layer. Only their use imports PyTorch."""
