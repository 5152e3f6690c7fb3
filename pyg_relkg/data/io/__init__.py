"""Readers and writers. ``docs/data.md`` gives the rules that the readers follow."""
