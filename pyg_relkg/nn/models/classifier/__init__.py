"""The R-GCN paper's entity classifier."""
