"""The agent's tools. They work on shop.db in the working directory, and enforce no policy."""

import sqlite3
from contextlib import closing

import spangate


def query(sql: str, *values: str) -> dict:
    with closing(sqlite3.connect("shop.db", isolation_level=None)) as db:
        db.row_factory = sqlite3.Row
        rows = db.execute(sql, values).fetchall()
    return dict(rows[0]) if rows else {"error": "There is no such order."}


@spangate.tool(reads="order")
def get_order(order: str) -> dict:
    """Look up an order by its number."""
    return query("SELECT * FROM orders WHERE id = ?", order)


@spangate.tool(writes="order")
def cancel_order(order: str) -> dict:
    """Cancel an order."""
    return query("UPDATE orders SET status = 'cancelled' WHERE id = ? RETURNING *", order)


@spangate.tool(writes="order")
def refund_order(order: str) -> dict:
    """Pay back an order's total."""
    sql = "UPDATE orders SET status = 'refunded', refunds = refunds + 1 WHERE id = ? RETURNING *"
    return query(sql, order)


@spangate.tool(writes="order")
def change_address(order: str, address: str) -> dict:
    """Send an order to another address."""
    return query("UPDATE orders SET address = ? WHERE id = ? RETURNING *", address, order)
