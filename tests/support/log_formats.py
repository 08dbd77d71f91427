"""Writes a user log event in JSON or XML, as HTCondor does."""

import json
from xml.sax.saxutils import escape


def ad(code, job="1.0", time="2026-01-10T12:00:00", **attributes):
    cluster, proc = map(int, job.split("."))
    return {"Cluster": cluster, "Proc": proc, "Subproc": 0, "EventTime": time, **attributes, "EventTypeNumber": code}


def as_json(ad):
    return json.dumps(ad, indent=2, ensure_ascii=False).encode() + b"\n"


def as_xml(ad):
    return _xml(ad, "").encode() + b"\n"


def _xml(value, indent):
    match value:
        case dict():
            inner = indent + "    "
            attributes = "".join(f'{inner}<a n="{name}">{_xml(item, inner)}</a>\n' for name, item in value.items())
            return f"<c>\n{attributes}{indent}</c>"
        case bool():
            return f'<b v="{"t" if value else "f"}"/>'
        case int():
            return f"<i>{value}</i>"
        case float():
            return f"<r>{value:.15E}</r>"
    return f"<s>{escape(value)}</s>"
