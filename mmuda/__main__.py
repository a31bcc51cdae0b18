import sys

from mmuda.cli import main

sys.exit(main())
