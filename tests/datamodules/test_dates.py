from datetime import UTC, date, datetime

import pytest

from benchmark.datamodules.errors import DataError
from benchmark.datamodules.periods import month_period, period_of, year_period
from benchmark.datamodules.readers.dates import DateReader


def read(value, *others, date_format=None):
    return DateReader(date_format, lambda: [value, *others]).read(value, "row 7")


@pytest.mark.parametrize(
    "value",
    [
        *[
            "1987-03-24",
            "1987/3/24",
            "1987.03.24",
            "19870324",
            19870324,
            19870324.0,
            "1987年3月24日",
            date(1987, 3, 24),
        ],
        *[
            "24/03/1987",
            "3/24/1987",
            "24.3.87",
            "24. 3. 1987",
            "Tue 24/03/1987",
            " 1987-03-24 ",
            "1987-W13-2",
            "03 24, 1987",
        ],
        *["24 March 1987", "March 24th, 1987", "24-MAR-87", "24-Mar-1987", "Tuesday, Mar. 24, 1987"],
    ],
)
def test_spellings_of_a_day(value):
    assert read(value) == period_of(date(1987, 3, 24))


@pytest.mark.parametrize(
    "value",
    [
        *["2020-03-24T15:30:00Z", "2020-03-24 15:30", "2020-03-24T17:30:00+02:00", "2020-03-24 10:30:00 -0500"],
        *["3/24/2020 3:30 PM", "Tue, 24 Mar 2020 11:30:00 EDT", "24 Mar 2020 17:30 GMT+2", "20200324T153000Z"],
        *["Tue Mar 24 2020 16:30:00 GMT+0100 (Central European Time)", "2020-03-24 15:30:00 UTC", "20200324153000"],
        *[1585063800, "1585063800000", 1585063800 * 10**9, datetime(2020, 3, 24, 15, 30)],
    ],
)
def test_spellings_of_a_moment(value):
    assert read(value) == period_of(datetime(2020, 3, 24, 15, 30, tzinfo=UTC))


def test_a_month_or_a_year_is_an_interval():
    assert read("2020-12") == read("December 2020") == read("12/2020") == month_period(2020, 12)
    assert read(2020) == read("2020", date_format="%Y") == year_period(2020)


@pytest.mark.parametrize(
    ("value", "form"), [("3/25/50", "month-first"), ("25-Mar-50", "day-first"), ("500325", "%y%m%d")]
)
def test_under_a_given_format_two_digit_years_are_past(value, form):
    assert read(value, date_format=form) == period_of(date(1950, 3, 25))


def test_another_row_or_the_flag_settles_day_against_month():
    april, march = period_of(date(2020, 4, 3)), period_of(date(2020, 3, 4))
    assert read("03/04/2020", "13/04/2020") == read("03/04/2020", date_format="day-first") == april
    assert read("03/04/2020", "04/13/2020") == read("03/04/2020", date_format="%m/%d/%Y") == march
    assert read("20-03-04", date_format="year-first") == read(43894, date_format="excel") == march


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["03/04/2020", "05/06/2020"], r"ambiguous.*--date-format day-first \(2020-04-03\)"),
        (["20-03-04"], "ambiguous.*year-first"),
        (["13/04/2020", "04/13/2020"], "different orders"),
        (["2020-02-30"], "cannot read '2020-02-30'"),
        (["March 24"], "cannot read"),
        (["yesterday"], "cannot read"),
        (["10:30 EST 03/04/2020"], "cannot read"),
        (["10:30"], "cannot read"),
        (["3/25/50"], "read as 2050-03-25, which is in the future.*--date-format"),
        (["2999-01-01"], "in the future"),
        ([7], "cannot read"),
        (["2020-03-24 10:30 IST"], "time zone IST"),
        ([43894], "--date-format excel"),
        ([None], "has no date"),
        ([float("nan")], "has no date"),
    ],
)
def test_doubtful_dates_name_their_row(values, message):
    with pytest.raises(DataError, match=f"row 7.*{message}"):
        read(*values)
