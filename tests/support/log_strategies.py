"""Hypothesis strategies for whole, cut and garbled log events."""

from hypothesis import strategies as st

from tests.support import fuzz
from tests.support.log_formats import ad, as_json, as_xml
from tests.support.logs import aborted, execute, held, submit, terminated

NESTED = ad(1, ExecuteProps={"Cpus": 1})
EVENTS = st.sampled_from(
    [submit(notes="a"), execute(), held(), aborted(), terminated(), as_json(NESTED), as_xml(NESTED)]
)
CUTS = st.integers(0, 250)
PARTS = st.one_of(
    EVENTS,
    st.builds(lambda event, cut: event[:cut], EVENTS, CUTS),
    st.builds(lambda event, cut: event[cut:], EVENTS, CUTS),
    st.sampled_from(fuzz.PIECES),
)
