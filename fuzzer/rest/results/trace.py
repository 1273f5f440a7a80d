"""The log's records as lines for `--verbose`."""

from fuzzer.rest.results.log import Record

_SHOWN_CHARACTERS = 200  # Of a path, a header or a body. The log has more.


def _cut(text: str) -> str:
    return text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS)


def trace_lines(record: Record) -> list[str]:
    """The caller makes them printable."""
    if record["type"] == "login":
        return [f"logged in again: {record['why']}"]
    if record["type"] == "finding":
        return ["finding {id}, {state}: {flaw} in {where}: {what}".format_map(record)]
    if record["type"] != "request":
        return []
    method, path = record["operation"].split()[0], record.get("base_path", "") + record["path"]
    notes = [f"{record['took_ms']:g} ms", *["replay"] * record["replay"]]
    notes += [f"{key}: {record[key]}" for key in ("trouble", "fault", "probe") if key in record]
    return [
        f"#{record['number']} {method} {_cut(path)} -> {record['status'] or 'no reply'} ({', '.join(notes)})",
        *(f"    > {name}: {_cut(value)}" for name, value in record.get("headers", {}).items()),
        *(
            f"    {mark} {_cut(record[key])}"
            for mark, key in ((">", "body"), ("<", "error"))
            if record.get(key)
        ),
    ]
