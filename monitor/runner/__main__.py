"""The runner's entry point. Its first argument names the module whose `main` takes the others."""

import importlib
import sys


def main() -> int:
    """Runs the module, and returns its exit code."""
    code: int = importlib.import_module("." + sys.argv[1], __package__).main(sys.argv[2:])
    return code


if __name__ == "__main__":
    sys.exit(main())
