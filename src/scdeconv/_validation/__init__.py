"""Mixtures of known composition, and fractions against measured ones."""
