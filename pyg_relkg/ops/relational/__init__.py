"""The index work and the sums of the relational layers."""
