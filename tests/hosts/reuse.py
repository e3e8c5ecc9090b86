"""One Pi, or one `pillion run`, for many tests. Each gets a new session, which imports afresh."""

import shutil

from pillion.testing import Native, Pi

BLANK = "from pillion import Extension\next = Extension('demo')"


class Reusable:
    def __init__(self, directory, **options):
        self._file = directory / "demo.py"
        self._file.write_text(BLANK)
        super().__init__(self._file, **options)

    def renew(self, path):
        """Forget the last test, and load a copy of this file."""
        self.abort()
        # A worker that is restarting would load the next file, and one that talks would be heard.
        if self.statuses or any("worker" in text.lower() for text in self.errors):
            self._file.write_text(BLANK)
            self.request("new_session")
        here = f"HERE = Path({str(path.parent)!r})"
        source = path.read_text("utf-8").replace("HERE = Path(__file__).parent", here)
        self._file.write_text(source, "utf-8")
        for left in self.cwd.iterdir():
            shutil.rmtree(left) if left.is_dir() else left.unlink()
        (self.setup.home / "pillion" / "extensions.log").write_text("")
        seen = (self.dialogs, self.notices, self.errors, self.statuses, self.widgets, self.updates)
        for record in (*seen, self._answers, self.events, self.model.requests, self.model._turns):
            record.clear()
        self._holding, self._settled_at, self._turn_ended_at = False, 0, 0
        assert self.request("new_session") == {"cancelled": False}
        return self


class ReusablePi(Reusable, Pi):
    pass


class ReusableNative(Reusable, Native):
    pass
