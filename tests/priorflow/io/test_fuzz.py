"""Whatever a text file holds, the outcome is a table or the reader's own error."""

import random

import numpy as np
import pytest

from priorflow.io import InputError
from priorflow.io.passthrough import rows_to_write
from priorflow.io.reader import read_for_fit, read_for_model

CELLS = [
    *("1", "-2.5", "1,040.5", "1.040,5", "1e5", "(300)", "7%", "$12", "3 kg", "007", "true"),
    *("2024-01-31", "31/01/2024", "1/2/24 5:30 PM", "31 Jan 2024", "Jan-24", "20240131", "45293"),
    *("2024-01-31T08:00:00+02:00", "9999-12-31", "21-03-14", "08:30", "18.00.00", "1:02:03.5"),
    *("", "NA", "***", "---", "Total", "Source: lab", "Ann Lee", "(kg)"),
]
NOISE = [*"0123456789.,:;-+/ eE%$()\"'\t\r\n\0TZ²٣１−\u202f", "99999999999999999999", "e999", "PM"]
OPTIONS = [
    *({}, {}, {"target": "last"}, {"no_header": True}, {"header_row": 2}, {"last_row": 3}),
    *({"decimal": ","}, {"date_order": "ymd"}, {"separator": "space"}, {"missing": ["1", "x=NA"]}),
    *({"kinds": {"first": kind}} for kind in ("numeric", "date")),
]


def damaged(text, rng, chance):
    while rng.random() < chance:
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice([*NOISE, ""]) + text[at + rng.randint(0, 1) :]
    return text


def random_file(rng):
    styles = rng.choices(CELLS, k=rng.randint(1, 2))
    rows = [["x", "date"][: len(styles)]]
    for _ in range(rng.randint(1, 5)):
        cells = styles if rng.random() < 0.85 else rng.choices(CELLS, k=rng.randint(1, 3))
        rows.append([damaged(cell, rng, 0.3) for cell in cells])
    separator = rng.choice(",;\t ")
    lines = (separator.join(f'"{cell}"' for cell in row) for row in rows)
    return damaged("\n".join(lines), rng, 0.2)


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_gives_a_table_or_our_error(tmp_path, seed):
    rng, path, n_read = random.Random(seed), tmp_path / "a.csv", 0
    for _ in range(40):
        path.write_bytes(random_file(rng).encode())
        try:
            table = read_for_fit(path, **rng.choice(OPTIONS))
            assert not np.isinf(table.features.select_dtypes(float).to_numpy(float)).any()
            n_read += 1
            later = read_for_model(path, table.kinds, table.task, table.memory)
            assert len(rows_to_write(later, ".xlsx")) == len(later.features)
        except InputError as error:
            assert len(str(error).splitlines()) == 1
    assert n_read > 5
