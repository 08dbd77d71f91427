"""Stand-ins for HTCondor's programs at a site whose schedds are all elsewhere."""

import json

from tests.support.recorded_schedd import RecordedSchedd

# Sets $schedd from -name or from the default, and ends the program as the real ones do if there is no such schedd.
_CHOOSE = """schedd=${_condor_SCHEDD_HOST:-$(cat default)}
for word; do [ "$last" = -name ] && schedd=$word; last=$word; done
[ -e "$schedd.queue.json" ] || { echo "Error: Collector has no record of schedd/submitter" >&2; exit 1; }"""
_TOOLS = {
    "condor_q": f"""{_CHOOSE}
case "$*" in
    *-totals*-json*) cat totals.json ;;
    *-totals) echo "-- Schedd: $schedd : <10.0.0.1:9618?... @ 01/10/26 12:00:00" ;;
    *-factory*) ;;
    *) cat "$schedd.queue.json" ;;
esac""",
    "condor_history": f'{_CHOOSE}\ncat "$schedd.history.json"',
    "condor_status": 'case "$*" in *-submitters* | *-direct*) ;; *) cat schedds.json ;; esac',
    "condor_config_val": "exit 1",
}


def address(schedd):
    """Returns a schedd's address, as the collector and a submit event give it."""
    return f"<{schedd}:9618?sock=schedd_8_6140>"


class RecordedSite(RecordedSchedd):
    """Programs that list each schedd's recorded ads, and ignore constraints. The first schedd is the default."""

    def __init__(self, folder, *schedds):
        super().__init__(folder)
        self.answer(totals=[], schedds=[{"Name": name, "MyAddress": address(name)} for name in schedds])
        for name in schedds:
            self.has(name)
        self.make_default(schedds[0])

    def mend(self):
        for tool, body in _TOOLS.items():
            self.script(tool, f"cd {self.folder}\n{body}")

    def has(self, schedd, queue=(), history=(), submitted_to=None):
        """Sets a schedd's ads. Their global ids get its name, or the one that it had when they were submitted."""
        for kind, ads in {"queue": queue, "history": history}.items():
            named = json.dumps(list(ads)).replace('"vm#', f'"{submitted_to or schedd}#')
            self.answer(**{f"{schedd}.{kind}": json.loads(named)})

    def retire(self, schedd):
        (self.folder / f"{schedd}.queue.json").unlink()

    def make_default(self, schedd):
        self._replace("default", schedd.encode())
