"""The errors of a submit whose advice names a flag. A rerun has none of those flags, so it needs the advice apart."""

from monitor.model.errors import SourceError, UsageError


class UnusableWorkdir(UsageError):
    """The folder to submit from can't be entered or written."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} Give another with --workdir.")
        self.problem = problem


class UnclearSubmit(SourceError):
    """Whether a submit made jobs is not known. The message ends with how to find out."""

    def __init__(self, problem: str, key: str, *, free_in_minutes: int | None, is_history_unsearched: bool) -> None:
        super().__init__(problem)
        self._free_in_minutes, self._is_history_unsearched = free_in_minutes, is_history_unsearched
        # The key that the user is to give, or None if their command takes none.
        self.key: str | None = key

    def __str__(self) -> str:
        again = f"with --key {self.key}" if self.key else "again"
        sentences = [super().__str__(), f"Give the same command {again} to find out. That never submits twice."]
        if self._free_in_minutes:
            sentences.append(f"If there is still no job in {self._free_in_minutes} min, it submits anew.")
        if self._is_history_unsearched:
            anew = "submit with another key" if self.key else "use `jobtrail submit`"
            sentences.append(f"If you are sure that there is no job, {anew}.")
        return " ".join(sentences)
