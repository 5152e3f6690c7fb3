from pyg_relkg.cli import program

raise SystemExit(program())
