import sys

from frcnn.cli import main

sys.exit(main())
