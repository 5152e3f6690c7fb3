"""Settings, the table of models, and how a model is set up from them."""
