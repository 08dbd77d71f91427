"""What the runner says of jobs, factories and clusters, in its journals and listings alike."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from monitor.model.observations import Factory, Observation
from monitor.model.records import Request, Usage
from monitor.model.status import FINAL, Cause, JobStatus

# The bounds keep a garbled line from becoming a date or a number that can't be stored.
Time = Annotated[int, Meta(gt=0, lt=2**32)]
Count = Annotated[int, Meta(ge=0, lt=2**60)]


class Labels(Struct, gc=False):
    """The texts that describe a job."""

    owner: str
    batch: str | None = None
    account: str | None = None
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None

    def given(self) -> dict[str, str]:
        return {name: text for name, text in asdict(self).items() if text}


class JobFields(Struct, kw_only=True, gc=False):
    """What both a journal's line and a listing say of a job."""

    job: Annotated[str, Meta(pattern=r"\A[0-9]{1,18}\.[0-9]{1,18}\Z")]
    time: Time
    status: JobStatus
    reason: str | None = None
    exit_code: Count | None = None
    signal: Count | None = None
    usage: dict[str, Count | None] | None = None
    request: dict[str, Count] | None = None
    labels: Labels | None = None

    def observation(self, cause: Cause) -> Observation:
        return Observation(
            job=self.job,
            time=self.time,
            cause=cause,
            status=self.status,
            reason=self.reason,
            exit_code=self.exit_code,
            signal=self.signal,
            usage=Usage(**{name: self.usage.get(name) for name in Usage.__struct_fields__}) if self.usage else None,
            request=Request(**{name: self.request.get(name) for name in Request.__struct_fields__})
            if self.request
            else None,
            labels=self.labels.given() if self.labels else None,
        )


class FactoryFields(Struct, kw_only=True):
    """A cluster whose jobs the runner makes some thousands at a time."""

    cluster: Count
    total: Count
    made: Count
    labels: Labels
    open: bool = True

    def factory(self, time: float) -> Factory:
        return Factory(
            cluster=self.cluster,
            time=time,
            open=self.open,
            abandoned=not self.open and self.made < self.total,
            total=self.total,
            made=self.made,
            owner=self.labels.owner,
            batch=self.labels.batch,
        )


class ListedJob(JobFields, kw_only=True, gc=False):
    """A job as its record has it."""

    submitted: Time
    started: Time | None
    starts: Count
    command: tuple[str, ...] | None


class ListedCluster(Struct):
    """A cluster with some of its jobs."""

    number: int
    # No other cluster has had it, even if the queue's folder was deleted and the numbers began again.
    token: str
    host: str
    journal: str
    factory: FactoryFields | None
    jobs: list[ListedJob]

    def ads(self) -> list[Observation]:
        """Returns an observation of each listed job."""
        return [self._ad(job) for job in self.jobs]

    def factories(self, time: float) -> list[Factory]:
        """Returns the cluster as a factory, if it is one that has not ended."""
        factories = [self.factory.factory(time)] if self.factory else []
        for factory in factories:
            factory.log = self.journal
        return factories

    def _ad(self, job: ListedJob) -> Observation:
        ad = job.observation(Cause.OBSERVED)
        ad.via = "history" if job.status in FINAL else "queue"
        ad.global_id, ad.labels = f"{self.token}#{job.job}", (ad.labels or {}) | {"log": self.journal}
        ad.submitted, ad.started, ad.starts, ad.command = job.submitted, job.started, job.starts, job.command
        ad.host = self.host if job.starts else None
        return ad
