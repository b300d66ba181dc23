from kvgauge.cli import main

raise SystemExit(main())
