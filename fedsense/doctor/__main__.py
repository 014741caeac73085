"""`python3 -m fedsense.doctor` works in a checkout, before anything is installed."""

import sys

from fedsense.doctor.cli import main

sys.exit(main(sys.argv[1:]))
