"""The settings and the table of models. The command's help reads them, so torch stays out."""
