"""The pages that abstract arrays share, and the limit from which weights are abstract."""

import numpy as np

from tpuready.rehearsal.abstract_arrays.pages import Pages
from tpuready.rehearsal.abstract_arrays.weights import Weights

MIB = 2**20


def test_a_abstract_array_and_its_views_are_known_by_their_address(new_session):
    pages = new_session().part(Pages)
    small, huge = (pages.zeros((rows, 2**16), np.dtype("float32")) for rows in (4, 2**14))
    assert all(map(pages.hold, (small, huge, huge[5:, ::2].T)))
    assert not any(map(pages.hold, (small.copy(), np.zeros(4), 0, None)))
    assert (huge[-1, -1], huge.flags.writeable) == (0, False)


def test_only_living_weights_count_and_the_first_refusal_holds_for_all_later_ones(new_session):
    session = new_session()
    weights, first = session.part(Weights), np.empty(1)
    weights.add(np.empty(1), 300 * MIB, 300 * MIB)
    weights.add(first, 300 * MIB, 300 * MIB)
    assert weights.have_room(50 * MIB, 400 * MIB) and session.seen == []
    assert not weights.have_room(200 * MIB, 200 * MIB)
    del first
    assert not weights.have_room(MIB, MIB)
    assert [gap.code for gap in session.seen] == ["shapes-only"]


def test_copies_on_other_cores_have_a_limit_of_their_own(new_session):
    assert not new_session().part(Weights).have_room(250 * MIB, 2000 * MIB)
