"""What `pillion install --host` writes, for several sources at once and with fewer processes."""

from pathlib import Path

from pillion.cli import agents
from pillion.packages.planning import Entry
from pillion.packages.record import Record


def install(agent, *sources):
    """It returns the warnings."""
    (folder := agents.folder(agent, local=False)).mkdir(parents=True)
    record = Record.read(folder)
    for source in sources:
        record.put(Entry(str(source), None), [Path(source).stem], [])
    return agents.write(agent, record, agents.survey_all(record))
