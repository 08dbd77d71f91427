"""Which events of a log that two schedds write to are taken for one schedd's."""

from monitor.engine.ingest.shared_logs import own_events
from monitor.model.observations import Factory, Observation
from monitor.model.status import Cause


def submit(job, schedd):
    return Observation(job=job, time=0, cause=Cause.SUBMITTED, scheduler_address=schedd)


def end(job):
    return Observation(job=job, time=0, cause=Cause.TERMINATED)


def kept(*events):
    """Returns the places of the events that are kept. Each is read alone, as it can be."""
    clusters = {}
    return [place for place, event in enumerate(events) if own_events([event], {"theirs"}, clusters)]


def test_the_events_of_their_jobs_and_factories_are_dropped():
    begun, ended = Factory(cluster=3, time=0, scheduler_address="theirs"), Factory(cluster=3, time=0, open=False)
    assert kept(submit("1.0", "ours"), submit("2.0", "theirs"), begun, end("2.0"), ended, end("1.0")) == [0, 5]


def test_no_end_is_taken_while_both_have_the_id():
    assert kept(submit("1.0", "ours"), submit("1.0", "theirs"), end("1.0"), end("1.0")) == [0]
    assert kept(submit("1.0", "theirs"), submit("1.0", "ours"), end("1.0"), end("1.0")) == [1]


def test_an_id_is_ours_again_once_their_jobs_have_ended():
    assert kept(submit("1.0", "theirs"), end("1.0"), end("1.0"), submit("1.0", "ours"), end("1.0")) == [3, 4]


def test_only_their_unended_clusters_are_remembered_for_good():
    clusters, lives = {}, [event for n in range(2, 2000) for event in (submit(f"{n}.0", "theirs"), end(f"{n}.0"))]
    assert own_events([submit("1.0", "theirs"), *lives], {"theirs"}, clusters) == []
    assert clusters["1"] == 1 and len(clusters) == 501
