"""From arrays to matrices with one sample a row, and back."""
