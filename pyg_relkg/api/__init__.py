"""The verbs, in files of their own so that each imports only what it needs."""
