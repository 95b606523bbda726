import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphreel.format.journal.handle_ids import HandleUses, assign_handle_ids


@given(st.lists(st.tuples(st.sampled_from([1, 2, 3, (1 << 64) - 1]), st.booleans()), min_size=1))
def test_a_handle_means_the_last_object_created_with_its_value(events):
    raw, creates = np.array([e[0] for e in events], "<u8"), np.array([e[1] for e in events])
    (names,), values = assign_handle_ids([HandleUses(raw, np.arange(len(events)), creates)])
    latest, made = {}, 0
    for (value, is_new), name in zip(events, names.tolist(), strict=True):
        if is_new:
            latest[value] = made = made + 1
        assert name == latest[value] if value in latest else name > creates.sum()
        assert values[name] == value
