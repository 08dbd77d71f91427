"""A job's command, request and time limit, as its ad gives them."""

import msgspec
import pytest

from monitor.rules.jobs.details import MAX_COMMAND_LENGTH
from monitor.schedulers.htcondor import ads
from monitor.schedulers.htcondor.classads import schedd_identity
from tests.support.logs import START
from tests.support.story import Story, ad, snapshot

MB = 1024**2


def job_of(**attributes):
    return Story().poll(9, ad(**attributes)).job()


@pytest.mark.parametrize(
    ("attributes", "arguments"),
    [
        ({}, []),
        ({"Args": "a\"b  'c d' e\\f"}, ['a"b', "'c", "d'", "e\\f"]),
        ({"Arguments": "12 a' 'b '' it''''s \"q\" \\x"}, ["12", "a b", "", "it's", '"q"', "\\x"]),
        ({"Arguments": "'never closed"}, ["never closed"]),
        ({"Arguments": "new", "Args": "old"}, ["new"]),
        ({"Arguments": "", "Args": "old"}, []),
        ({"Arguments": '/Expr(eval("\\"\'a\\\\012\\\\044\\\\044b\' c\\""))/'}, ["a\n$$b", "c"]),
        ({"Arguments": "/Expr(strcat(A,B))/"}, ["…"]),
    ],
)
def test_arguments_are_split_as_htcondor_splits_them(attributes, arguments):
    assert job_of(Cmd="/w/fit.sh", **attributes).command == ["/w/fit.sh", *arguments]


@pytest.mark.parametrize("arguments", ["x" * 1_000_000, "x " * 500_000, "'' " * 500_000], ids=["one", "many", "empty"])
def test_a_long_command_is_cut_and_the_stored_job_stays_small(arguments):
    story = Story().poll(9, ad(Cmd="fit.sh", Arguments=arguments))
    command = story.job().command

    assert command[0] == "fit.sh" and command[-1].endswith("…")
    assert len(" ".join(command)) <= MAX_COMMAND_LENGTH + 2
    assert len(msgspec.msgpack.encode(story.source_jobs.jobs["1.0"][0])) < MAX_COMMAND_LENGTH + 500


def test_a_command_follows_an_edit_but_not_another_spelling():
    story = Story().poll(9, ad(Cmd="./fit.sh", Arguments="'a b'")).poll(19, ad(Cmd="/w/fit.sh", Args="a b"))
    assert story.job().command == ["./fit.sh", "a b"]

    assert story.poll(29, ad(Cmd="/w/fit.sh", Args="c")).job().command == ["/w/fit.sh", "c"]


def test_the_command_of_our_own_submit_replaces_the_wrapper_that_a_poll_saw_first():
    story, submitted = Story().poll(9, ad(Cmd="/w/job.sh")), snapshot(START + 8, [ad(Cmd="sleep")])
    submitted.ads[0].is_command_as_submitted = True

    assert story.apply(submitted).poll(19, ad(Cmd="/w/job.sh")).job().command == ["sleep"]


@pytest.mark.parametrize(
    ("attributes", "seconds"),
    [
        ({"MaxRuntime": 3600}, 3600),
        ({"maxruntime": "/Expr(8 * 60 * 60)/"}, 8 * 3600),
        ({"JobFlavour": "espresso"}, 1200),
        ({"JobFlavour": "espresso", "MaxRuntime": 5000}, 5000),
        ({"JobFlavour": "unheard-of"}, None),
        ({"RequestRuntime": 10800}, 10800),
        ({"JOB_EXPECTED_MAX_LIFETIME": 28800}, 28800),
        ({"AllowedExecuteDuration": 900, "AllowedJobDuration": 600, "MaxRuntime": 700}, 600),
        ({"MaxRuntime": "/Expr(Other + 1)/"}, None),
    ],
)
def test_the_time_limit_is_the_shortest_that_the_job_or_its_site_sets(attributes, seconds):
    assert job_of(**attributes).request.wall_seconds == seconds


def test_a_sites_own_time_attribute_is_asked_for_and_read_in_any_letter_case():
    assert "WallLimit" in ads.attributes("WallLimit").split(",")
    assert ads.observe(ad(walllimit=90), "queue", 0, "WallLimit").request.wall_seconds == 90
    assert ads.observe(ad(walllimit=90), "queue", 0).request.wall_seconds is None


def test_a_request_that_is_an_expression_is_what_the_slot_was_given():
    slot = {"MemoryProvisioned": 128, "DiskProvisioned": 2048}
    formula = "/Expr(ifThenElse(NumJobStarts > 3,500,100))/"

    def request(status, memory, disk):
        found = job_of(status=status, RequestMemory=memory, RequestDisk=disk, **slot).request
        return found.memory_bytes, found.disk_bytes

    assert request(2, formula, formula) == request(5, formula, formula) == (128 * MB, 2 * MB)
    assert request(3, formula, formula) == request(4, formula, formula) == (128 * MB, 2 * MB)
    assert request(2, 100, "/Expr(DiskUsage)/") == (100 * MB, None)
    assert request(1, formula, "/Expr(4 * 1024)/") == (None, 4 * MB)


def test_a_spooled_job_has_the_log_that_its_submit_file_names():
    assert job_of(Iwd="/spool/1/0", UserLog="job.log", SUBMIT_UserLog="/w/job.log").log == "/w/job.log"


def test_two_schedds_on_one_port_are_told_apart_whenever_they_were_started():
    sockets = ["schedd_8_6140", "schedd_912_ab3f_4", "schedd_b_812_9f3a", "schedd_b_9_77"]

    assert [schedd_identity(f"<10.0.0.1:9618?noUDP&sock={name}>") for name in sockets] == [
        *["10.0.0.1:9618/schedd"] * 2,
        *["10.0.0.1:9618/schedd_b"] * 2,
    ]
