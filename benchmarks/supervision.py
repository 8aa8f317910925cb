"""What `@relight.supervised` adds to a function, as whole processes with no server running.

python benchmarks/supervision.py [--seconds 60] [--repeats 3]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SCRIPT = """
import sys, time, relight

def work(seconds):
    for step in range(seconds):
        time.sleep(1)
        relight.checkpoint({"step": step}, step=step + 1)

if __name__ == "__main__":
    (relight.supervised(work) if sys.argv[1] == "supervised" else work)(int(sys.argv[2]))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", default="60")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(SCRIPT)
        env = {k: v for k, v in os.environ.items() if k != "PREFECT_API_URL"}
        env["RELIGHT_HOME"] = f"{folder}/home"

        def added(how, seconds):
            started, command = time.time(), [sys.executable, "script.py", how, seconds]
            subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
            return time.time() - started - int(seconds)

        added("supervised", "0")  # The first run makes Prefect's database.
        runs = [added("supervised", options.seconds) for _ in range(options.repeats)]
        print(f"supervision adds {median(runs) - added('plain', '1'):.1f} s")


if __name__ == "__main__":
    main()
