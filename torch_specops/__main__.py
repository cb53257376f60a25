import sys

from torch_specops.cli import main

sys.exit(main())
