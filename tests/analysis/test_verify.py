import pytest

import hrrstream as hs
from hrrstream.analysis import _info
from hrrstream.model._errors import CaptureWarning


def test_what_a_running_collector_deletes_meanwhile_is_no_damage(tmp_path):
    with hs.Collector(tmp_path, categories="user"):
        hs.mark("saved")
        assert hs.flush(timeout=60)
        capture = hs.open(tmp_path)
        (directory,) = capture._inventory.recordings[0].directories
        (file,) = directory.files
        # A dangling link is listed and then not found, like a blob that was deleted in between.
        (blobs := directory.path / "blobs").mkdir(exist_ok=True)
        (blobs / ("0" * 64)).symlink_to(tmp_path / "gone")
        file.data.name = tmp_path / "gone"
        assert _info.verify(capture, lambda rows: None)
    with pytest.warns(CaptureWarning, match="cannot read the blob"):
        assert not _info.verify(hs.open(tmp_path), lambda rows: None)
