"""`python -m demo [FOLDER]`"""

from __future__ import annotations

import argparse
import gc
import sys
from pathlib import Path

from demo.sandbox import DEFAULT_FOLDER, DemoFailed, empty_folder, seal_environment


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m demo", description="Show run-data-tests on four days of flights.")
    parser.add_argument("folder", nargs="?", type=Path, default=DEFAULT_FOLDER, help="for its files; default: .demo")
    folder = parser.parse_args().folder.resolve()
    gc.set_threshold(200_000, 30, 100)  # dbt is a good deal quicker so
    try:
        empty_folder(folder)
        seal_environment(folder)
        from demo.story import tell  # dbt and boto3 read the environment as they are imported

        tell(folder)
    except DemoFailed as failure:
        print(f"\nThe demo stopped: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
