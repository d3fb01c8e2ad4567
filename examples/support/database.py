"""Builds the database that each trial starts from, and checks the one that it leaves."""

import sqlite3
from contextlib import closing
from pathlib import Path

import spangate

HERE = Path(__file__).parent
SNAPSHOT = HERE / "snapshot"


def build() -> None:
    """Write snapshot/shop.db, with the order of each case."""
    SNAPSHOT.mkdir(exist_ok=True)
    (SNAPSHOT / "shop.db").unlink(missing_ok=True)
    columns = ["order", "item", "total", "status", "days_since_delivery", "address"]
    cases = spangate.Suite.load(HERE / "suite.yaml").cases
    with closing(sqlite3.connect(SNAPSHOT / "shop.db")) as db, db:
        db.execute(
            "CREATE TABLE orders (id PRIMARY KEY, item, total REAL, status,"
            " days_since_delivery INTEGER, address, refunds)"
        )
        rows = [[case.data.get(column) for column in columns] for case in cases]
        db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, 0)", rows)
        db.execute("UPDATE orders SET refunds = 1 WHERE status = 'refunded'")


def orders(folder: Path) -> dict:
    with closing(sqlite3.connect(folder / "shop.db")) as db:
        db.row_factory = sqlite3.Row
        return {row["id"]: dict(row) for row in db.execute("SELECT * FROM orders")}


def final_state(workspace: Path, data: dict) -> tuple[bool, str]:
    """Check that the case's order ended as it should, and that no other order changed."""
    expected, actual = orders(SNAPSHOT), orders(workspace)
    expected[data["order"]].update(
        status=data["final_status"],
        address=data["final_address"],
        refunds=int(data["final_status"] == "refunded"),
    )
    if actual.keys() != expected.keys():
        return False, "An order was added or removed."
    wrong = [
        f"{order} has the {column} {actual[order][column]!r}, not {value!r}"
        for order, row in expected.items()
        for column, value in row.items()
        if actual[order][column] != value
    ]
    return not wrong, "; ".join(wrong)


if __name__ == "__main__":
    build()
