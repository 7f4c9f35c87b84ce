"""Checks psycopg and SQLAlchemy against the server that clients.rs has filled."""

import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import LiteralString

import psycopg
import sqlalchemy as sa
from psycopg.rows import TupleRow

URL, AWKWARD, LONG_PRICE = sys.argv[1:]
JULY = datetime(2025, 7, 1, 10, 0, 0, 250000, UTC)
Connection = psycopg.Connection[TupleRow]


def same(found: object, expected: object) -> None:
    assert found == expected, f"{found!r} is not {expected!r}"


def state_of(connection: Connection, sql: LiteralString) -> str | None:
    try:
        connection.execute(sql)
    except psycopg.Error as error:
        return error.sqlstate
    return None


def values(connection: Connection) -> None:
    row = (JULY, 2**63 - 1, AWKWARD, 0.1, True, Decimal(LONG_PRICE))
    find = (
        "select * from kinds where ts = %s and id = %s and words = %s"
        " and ratio = %s and flag = %s and price = %s"
    )
    echoed = [
        *row,
        None,
        -5,
        b"\0\xff",
        date(1999, 12, 31),
        timedelta(days=-2, hours=3, microseconds=7),
        [1, None, 3],
        *map(Decimal, ["0", "0.00", "1E+9", "0.00001", "10000", "-9999.9999"]),
    ]
    for mark, binary in [("%t", False), ("%b", True)]:
        cursor = connection.cursor(binary=binary)
        for prepare in [False, True]:
            cursor.execute(find.replace("%s", mark), row, prepare=prepare)
            same(cursor.fetchall(), [row])
        for value in echoed:
            same(
                cursor.execute("select " + mark.lower(), [value]).fetchall(), [(value,)]
            )
        among = "select sum(cents) from shop_daily where shop = any(" + mark + ")"
        same(cursor.execute(among, [[1, 5]]).fetchall(), [(Decimal(740),)])
        local = "select id from kinds where ts = " + mark
        wall_clock = datetime.fromisoformat("2025-01-02 00:30")
        same(cursor.execute(local, [wall_clock]).fetchall(), [(2,)])
    untyped = (
        "select cents + %s from sales where cents > %s and ts < %s order by 1 limit %s"
    )
    found = connection.execute(untyped, ["1", "90", "2025-01-11", "1"]).fetchall()
    same(found, [(251,)])


def transactions(connection: Connection) -> None:
    with connection.transaction():
        connection.execute("set local application_name = 'inside'")
        with connection.transaction():
            same(state_of(connection, "select 1 / 0"), "22012")
            same(state_of(connection, "select 1"), "25P02")
            raise psycopg.Rollback
        same(connection.execute("show application_name").fetchall(), [("inside",)])
        with connection.cursor("pages") as cursor:
            cursor.execute("select value from generate_series(1, %s)", [300_000])
            same(cursor.fetchmany(2), [(1,), (2,)])
            same(connection.execute("select count(*) from sales").fetchall(), [(4,)])
            same(len(cursor.fetchall()), 299_998)
    same(connection.execute("show application_name").fetchall(), [("",)])
    with connection.pipeline():
        cursors = [connection.execute("select %s + 1", [n]) for n in range(8)]
    same([cursor.fetchone() for cursor in cursors], [(n + 1,) for n in range(8)])


def reflection() -> None:
    engine = sa.create_engine(URL.replace("postgres:", "postgresql+psycopg:"))
    inspector = sa.inspect(engine)
    same(inspector.get_schema_names(), ["information_schema", "public", "system"])
    same(sorted(inspector.get_table_names()), ["kinds", "sales", "shop_daily"])
    same([inspector.has_table(name) for name in ["sales", "days"]], [True, False])
    same(inspector.has_table("days", schema="system"), True)
    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    kinds, daily = metadata.tables["kinds"], metadata.tables["shop_daily"]
    same(
        [f"{c.name} {c.type.compile(engine.dialect)}" for c in kinds.columns],
        [
            "ts TIMESTAMP WITH TIME ZONE",
            "id BIGINT",
            "words TEXT",
            "ratio DOUBLE PRECISION",
            "flag BOOLEAN",
            "price NUMERIC(38, 4)",
        ],
    )
    report = (
        sa.select(daily.c.day, sa.func.sum(daily.c.cents))
        .where(daily.c.shop.in_([1, 2]), daily.c.day < date(2025, 1, 11))
        .group_by(daily.c.day)
        .limit(5)
    )
    words = sa.select(kinds.c.ts).where(
        kinds.c.words.startswith(AWKWARD[:-2], autoescape=True)
    )
    with engine.connect() as connection:
        same(connection.execute(report).all(), [(date(2025, 1, 10), Decimal(657))])
        same(connection.execute(words).all(), [(JULY,)])


with psycopg.connect(URL, autocommit=True) as opened:
    values(opened)
    transactions(opened)
reflection()
print("done")
