import sys

from recil.cli.main import main

sys.exit(main())
