from hrrstream.cli._main import main

raise SystemExit(main())
