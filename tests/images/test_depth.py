"""Images of more than 8 bits get one scale for their whole set."""

import pickle
import struct

import cv2
import numpy as np
import pytest
from images.pictures import save, smooth

from tpuready import ImageFolder
from tpuready.records.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:the images of more than 8 bits")


def write(path, values, dtype="uint16"):
    """Write with OpenCV, which can save deep colours, and which orders them from blue to red."""
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.atleast_3d(values).astype(dtype)
    values[..., :3] = values[..., 2::-1]
    assert cv2.imwrite(str(path), values, [cv2.IMWRITE_TIFF_COMPRESSION, 1] if path.suffix == ".tif" else [])


def opened(root, size=(24, 32), **options):
    return ImageFolder(root, size, 1, shuffle=False, dtype="uint8", **options)


def pixels(folder):
    return np.concatenate([batch.images for batch in folder]).astype(int)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    ("suffix", "dtype", "channels"),
    [("png", "uint16", 1), ("png", "uint16", 3), ("tif", "uint16", 1), ("tif", "uint16", 3), ("tif", "int32", 1)],
)
def test_a_dark_picture_is_scaled_like_the_brightest(tmp_path, bits, suffix, dtype, channels):
    bright = smooth(channels=channels).astype(int)
    expected = np.stack([bright // 128, bright // 16, bright])
    for number, picture in enumerate(expected):
        write(tmp_path / f"{number}.{suffix}", np.rint(picture / 255 * (2**bits - 1)), dtype)
    assert (pixels(opened(tmp_path)) == expected).all()


def test_equal_values_give_equal_pixels_in_every_kind_of_file(tmp_path):
    for name, dtype, channels in [("a.png", "uint16", 1), ("b.png", "uint16", 3), ("c.tif", "int16", 1)]:
        write(tmp_path / name, np.full((2, 2, channels), 200), dtype)
    write(tmp_path / "d.png", np.full((2, 2, 4), (200, 200, 200, 65535)))
    write(tmp_path / "e.tif", np.full((2, 2), 4095), "int32")
    save(tmp_path / "f.png", np.full((2, 2), 200, np.uint8))
    with pytest.warns(UserWarning, match="pass white=4095"):
        assert pixels(opened(tmp_path, 1))[:, 0, 0, 0].tolist() == [12, 12, 12, 12, 255, 200]


def test_parts_hosts_and_other_folders_share_the_scale(tmp_path):
    for number, value in enumerate([200, 201, 202, 60000]):
        write(tmp_path / f"training/{number}.png", np.full((2, 2), value))
    write(tmp_path / "validation/0.png", np.full((2, 2), 200))
    folder = opened(tmp_path / "training")
    parts = [*folder.split(0.5), pickle.loads(pickle.dumps(folder)), folder.replace(batch_size=2, hosts=2, size=3)]
    parts += [opened(tmp_path / "validation").scaled_as(folder), opened(tmp_path / "validation", white=65535)]
    assert {value for part in parts for value in pixels(part).flat} == {1, 233}


def test_values_with_no_agreed_white_are_refused_until_one_is_given(tmp_path):
    save(tmp_path / "depth.tif", smooth()[..., 0] * np.float32(10))
    with pytest.raises(UsageError, match=r"depth\.tif: its values run from .*white="):
        pixels(opened(tmp_path))
    assert (pixels(opened(tmp_path, white=2550)) == smooth()[..., :1]).all()


def test_deep_colours_in_separate_planes_are_refused(tmp_path):
    write(tmp_path / "a.tif", smooth() * np.uint16(257))
    interleaved, planar = (struct.pack("<HHII", 284, 3, 1, value) for value in (1, 2))
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes().replace(interleaved, planar))
    with pytest.raises(UsageError, match="separate planes"):
        pixels(opened(tmp_path))


def test_a_damaged_file_does_not_stop_the_search_for_white(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    write(tmp_path / "b.png", np.full((2, 2), 1023))
    with pytest.warns(UserWarning, match="skipped|white=1023"):
        assert (pixels(opened(tmp_path, skip_damaged=True)) == 255).all()
