import sys

from fuzzer.cli._libfuzzer import main

sys.exit(main())
