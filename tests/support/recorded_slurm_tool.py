"""FOLDER squeue|sacct OPTION...: print the rows in FOLDER/tables as that tool would."""

import json
import sys
from datetime import datetime

folder, tool, *words = sys.argv[1:]
options = dict(word.partition("=")[::2] for word in words)
with open(f"{folder}/tables") as file, open(f"{folder}/calls", "a") as calls:
    tables = json.load(file)
    print(tool, *words, file=calls)
rows = tables[tool]
if isinstance(rows, str):
    sys.exit(rows)

if tool == "squeue":
    fields = [field.partition(":0")[0] for field in options["--Format"].split(",")]
    mark = options["--Format"].rpartition(":0")[2]
    if "--array" in options:
        # A range is shown task by task, and all but the first of those rows are dropped on the host.
        for row in rows:
            row["JobArrayID"] = row["JobArrayID"].replace("[", "").replace(",", "-").rstrip("]").partition("-")[0]
else:
    fields, mark = options["--format"].split(","), options["--delimiter"]
    if lacking := set(fields) & set(tables.get("lacks", ())):
        sys.exit(f'sacct: error: Invalid field requested: "{min(lacking)}"')
    if "--jobs" in options:
        asked = options["--jobs"].split(",")
        rows = [row for row in rows if {row["JobIDRaw"], row["JobID"].partition(".")[0]} & set(asked)]
    elif "--state" in options:
        since, until = (
            float("inf") if options[name] == "now" else datetime.fromisoformat(f"{options[name]}Z").timestamp()
            for name in ("--starttime", "--endtime")
        )
        with open(f"{folder}/now") as file:
            if min(until, int(file.read())) - since > tables.get("widest", float("inf")):
                sys.exit("sacct: error: slurmdbd: Too wide of a date range in query")
        ended = [row for row in rows if isinstance(row["End"], int) and row["State"] not in ("REQUEUED", "RESIZING")]
        rows = [row for row in ended if since <= row["End"] <= until]

text = "".join("".join(f"{row[field]}{mark}" for field in fields) + "\n" for row in rows)
sys.stdout.write(text[: tables.get("cut")])
