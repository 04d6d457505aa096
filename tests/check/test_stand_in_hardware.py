"""The stand-in TPU has the real one's layout, so the frameworks accept and refuse what they would there."""

import pytest
from check.marked import check_cells, expected, found, stops

pytestmark = pytest.mark.slow

JAX_CELLS = [
    "import jax\nfrom jax.experimental import mesh_utils\n",
    "mesh_utils.create_device_mesh((4, 4))\njax.make_mesh((16,), ('data',))\n",
    "mesh_utils.create_device_mesh((2, 8), allow_split_physical_axes=True)\n",
    "mesh_utils.create_device_mesh((2, 8))  # finds: error shape-mismatch\n",
    "mesh_utils.create_device_mesh((5,), jax.devices()[:5])  # finds: error shape-mismatch\n",
    "mesh_utils.create_device_mesh((2, 4))  # finds: error shape-mismatch\n",
    "stats = jax.devices()[0].memory_stats()\n"
    "assert len(stats) == 9 and stats['bytes_reserved'] == stats['num_allocs'] == 0\n"
    "assert stats['bytes_reservable_limit'] == stats['largest_free_block_bytes'] == stats['bytes_limit'] > 0\n",
]


@pytest.mark.parametrize(("tpu", "mark"), [("v6e-16", "  # finds: error shape-mismatch"), ("v5e-16", "")])
def test_jax_lays_a_mesh_along_the_chips_and_reports_all_of_its_memory(tpu, mark):
    # On a v5e, `make_mesh` splits the slice's axes by itself.
    cells = [*JAX_CELLS, f"jax.make_mesh((2, 8), ('data', 'model')){mark}\n"]
    report = check_cells(cells, tpu=tpu)
    assert (found(report), stops(report)) == (expected(cells), [])
    assert "allow_split_physical_axes=True" in report.findings[0].help
