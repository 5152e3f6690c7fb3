from pyg_relkg.cli import main

raise SystemExit(main())
