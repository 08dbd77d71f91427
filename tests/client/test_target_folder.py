"""The folder that `fetch` writes to."""

import os

import pytest

from monitor.client.target_folder import TargetFolder


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{folder}/x", "", "a//x", "link/x", "a/.."])
def test_no_name_leads_out_of_the_folder(folder, name):
    (folder / "to").mkdir()
    (folder / "to" / "link").symlink_to(folder)
    target = TargetFolder(str(folder / "to"))
    with (
        pytest.raises(OSError, match=r"below the folder|is a link"),
        target.writing(name.format(folder=folder), 0o600, 0),
    ):
        pass
    assert (os.listdir(folder), os.listdir(folder / "to")) == (["to"], ["link"])
