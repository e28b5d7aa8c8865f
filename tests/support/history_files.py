"""History files of the simulated process, and what a site holds, for tests of imports."""

from tests.support.process import TAGS, at


def history_file(process, rows, later=0, every=10, tags=TAGS, local=False):
    """With its times so many minutes `later`, and with no zone if they are `local`."""
    lines = [["time", *tags, *["quality"] * bool(every)]]
    for row in rows:
        time = at(row + later).removesuffix("Z") if local else at(row + later)
        lab = [process.lab[row] if row % every == 0 else ""] if every else []
        lines.append([time, *process.values[row, : len(tags)].tolist(), *lab])
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def held(site, sensor="s"):
    """A sensor's samples, standing results and counts, without the record of revisions."""
    path = f"/sensors/{sensor}"
    results = [
        [one[field] for field in ("id", "time", "value", "arrived", "batch")]
        for one in site.get(f"{path}/labels")["labels"]
        if one["state"] != "retracted"
    ]
    view = site.get(path)
    counts = view["counts"]["samples"], view["counts"]["labels"], view["last_sample"]
    return site.get(f"{path}/samples")["samples"], results, counts
