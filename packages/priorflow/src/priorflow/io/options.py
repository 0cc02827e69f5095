"""What a user can say about a file: `read_table`'s keywords, the flags and params.yaml's keys."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from typer import Option

from priorflow.io.errors import check_choice

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class ReadingOptions:
    """None means "work it out"."""

    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")] = None
    no_header: Annotated[
        bool, Option("--no-header", help="There are no names: use column_1, column_2, ...")
    ] = False
    header_row: Annotated[int | None, Option(min=1, help="The line that holds the names.")] = None
    first_row: Annotated[int | None, Option(min=1, help="The line on which the data start.")] = None
    last_row: Annotated[int | None, Option(min=1, help="The line on which the table ends.")] = None
    separator: Annotated[str | None, Option(help="A character, 'tab' or 'space'.")] = None
    decimal: Annotated[DecimalMark | None, Option(help="The decimal mark.")] = None
    date_order: Annotated[DateOrder | None, Option(help="The order of the parts in 1/2/24.")] = None
    encoding: Annotated[str | None, Option(help="Such as cp1251 or shift_jis.")] = None
    missing: Annotated[
        list[str] | None,
        Option(metavar="[COLUMN=]VALUE", help="A value that marks a gap. Repeat for several."),
    ] = None

    def __post_init__(self) -> None:
        check_choice("the option --decimal", self.decimal, get_args(DecimalMark))
        check_choice("the option --date-order", self.date_order, get_args(DateOrder))
        if self.missing is not None:  # Python callers give numbers too, and one without a list
            is_one = isinstance(self.missing, str) or not isinstance(self.missing, Iterable)
            marks = [self.missing] if is_one else self.missing
            object.__setattr__(self, "missing", [str(mark) for mark in marks])


def respell_flags(message: str, sign: str) -> str:
    """The reader speaks of flags. With the `sign` "=" they become keywords, and with ": " keys.

    >>> respell_flags("pass --date-order dmy, or --categorical", "=")
    'pass `date_order="dmy"`, or `column_kinds=`'
    """
    message = re.sub(r"(?<= )--(categorical|numeric|date|text)(?![\w-])", "--column-kinds", message)
    values = "|".join(map(re.escape, get_args(DecimalMark) + get_args(DateOrder)))

    def respell(flag: re.Match[str]) -> str:
        value = sign + f'"{flag[2]}"' if flag[2] else sign.strip()
        return f"`{flag[1].replace('-', '_')}{value}`"

    return re.sub(rf"(?<=[ (])--([a-z-]+)(?: ({values}))?", respell, message)
