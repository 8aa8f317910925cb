"""How many logs get the right cause: `python benchmarks/diagnosis.py LOGS.jsonl`.

Each line has an `id`, a log's `text`, and its `cause`.
"""

import json
import sys
from pathlib import Path

from relight.diagnosis.diagnose import diagnose_text

if __name__ == "__main__":
    logs = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    wrong = [
        (log, got) for log in logs if (got := diagnose_text(log["text"]).cause) != log["cause"]
    ]
    for log, got in wrong:
        print(f"{log['id']}: {got}, not {log['cause']}")
    print(f"{len(logs) - len(wrong)} of {len(logs)} right")
