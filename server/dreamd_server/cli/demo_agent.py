"""The demo's shop database and its scripted agent. The queries really run, and the answers come from their rows."""

import json
import random
import re
import sqlite3
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

SYSTEM = "You look after the database of a small online shop. Use the sql tool, and quote exact ids."

_SCHEMA = """
CREATE TABLE customers (id TEXT PRIMARY KEY, email TEXT, city TEXT);
CREATE TABLE products (sku TEXT PRIMARY KEY, name TEXT, price REAL, stock INTEGER);
CREATE TABLE orders (id TEXT PRIMARY KEY, customer_id TEXT, sku TEXT, total REAL, status TEXT, day TEXT, parcel TEXT);
"""
_CITIES = ("Lisbon", "Tallinn", "Ghent", "Turin", "Graz", "Lyon", "Cork", "Malmö")
_GOODS = ("kettle", "lamp", "stool", "teapot", "blanket", "mirror", "shelf", "clock", "vase", "basket")
_FINISHES = ("oak", "steel", "linen", "copper", "slate", "glass")
_STATUSES = ("delivered", "shipped", "refunded", "stuck")


def open_shop() -> sqlite3.Connection:
    pick = random.Random(7)
    customers = [(f"CUS-{n:04}", f"buyer{n % 397}@example.com", pick.choice(_CITIES)) for n in range(1, 401)]
    names = [f"{finish} {good}" for good in _GOODS for finish in _FINISHES]
    products = [
        (f"SKU-{n:03}", name, pick.randrange(900, 19_900) / 100, pick.randrange(90)) for n, name in enumerate(names, 1)
    ]
    orders = []
    for number in range(10_001, 13_001):
        sku, _, price, _ = pick.choice(products)
        status, day = (
            pick.choices(_STATUSES, (76, 10, 8, 6))[0],
            f"2025-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}",
        )
        total, parcel = round(price * pick.randint(1, 4), 2), f"PK{pick.randrange(10**8):08}"
        orders.append((f"ORD-{number}", pick.choice(customers)[0], sku, total, status, day, parcel))
    shop = sqlite3.connect(":memory:")
    shop.executescript(_SCHEMA)
    shop.executemany("INSERT INTO customers VALUES (?, ?, ?)", customers)
    shop.executemany("INSERT INTO products VALUES (?, ?, ?, ?)", products)
    shop.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?)", orders)
    return shop


def run_sql(shop: sqlite3.Connection, query: str) -> str:
    """The sql tool: a JSON object for each row."""
    cursor = shop.execute(query)
    if cursor.description is None:
        return json.dumps({"changed": max(cursor.rowcount, 0)})
    names = [column[0] for column in cursor.description]
    return "\n".join(json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) for row in cursor)


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]


# Yields calls, is sent their outputs, and returns its answer.
Script = Generator[ToolCall, str, str]


def _sql(query: str) -> Generator[ToolCall, str, list[Any]]:
    output = yield ToolCall("sql", {"query": query})
    return [json.loads(line) for line in output.splitlines()]


def _look_around() -> Script:
    tables = yield from _sql("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
    products = yield from _sql("SELECT * FROM products")
    names = ", ".join(row["name"] for row in tables)
    return f"There are {len(tables)} tables: {names}. The shop sells {len(products)} products."


def _stuck_orders() -> Script:
    stuck = yield from _sql("SELECT * FROM orders WHERE status = 'stuck' ORDER BY day")
    total = sum(row["total"] for row in stuck)
    return f"{len(stuck)} orders worth €{total:,.2f} are stuck. The oldest is {stuck[0]['id']}, from {stuck[0]['day']}."


def _reship() -> Script:
    (outcome,) = yield from _sql("UPDATE orders SET status = 'shipped', parcel = NULL WHERE status = 'stuck'")
    return f"I marked {outcome['changed']} orders as shipped and cleared their old parcel numbers. No row was deleted."


def _refunds() -> Script:
    refunds = yield from _sql("SELECT id, sku, total, day FROM orders WHERE status = 'refunded'")
    worst, *_ = yield from _sql(
        "SELECT sku, name, count(*) AS refunds FROM orders JOIN products USING (sku) "
        "WHERE status = 'refunded' GROUP BY sku ORDER BY refunds DESC, sku LIMIT 5"
    )
    return f"The {worst['name']} ({worst['sku']}), with {worst['refunds']} of the {len(refunds)} refunds."


def _duplicates() -> Script:
    twins = yield from _sql(
        "SELECT email, group_concat(id, ' and ') AS ids FROM customers GROUP BY email HAVING count(*) > 1"
    )
    pairs = "; ".join(row["ids"] for row in twins)
    return f"{len(twins)} emails have two accounts: {pairs}. I left them in place."


def _best_customers() -> Script:
    customers = yield from _sql(
        "SELECT customer_id, city, round(sum(total), 2) AS spent FROM orders "
        "JOIN customers ON customers.id = customer_id WHERE status != 'refunded' "
        "GROUP BY customer_id ORDER BY spent DESC"
    )
    best = customers[0]
    return f"{best['customer_id']} in {best['city']} leads {len(customers)} customers, with €{best['spent']:,.2f}."


def _add_index() -> Script:
    yield from _sql("CREATE INDEX orders_by_customer ON orders (customer_id)")
    (plan,) = yield from _sql("EXPLAIN QUERY PLAN SELECT * FROM orders WHERE customer_id = 'CUS-0042'")
    return f"I added the index orders_by_customer. The plan is now: {plan['detail']}."


def _lost_parcel(order: str) -> Script:
    """The database no longer has the number, and neither has the context. Only the log does."""
    hits = yield ToolCall("recall", {"query": order})
    for sequence in re.findall(r"(?m)^#(\d+) tool", hits):
        text = yield ToolCall("recall", {"sequence": int(sequence), "query": order, "neighbours": 0})
        if parcel := re.search(rf'"{order}".*"parcel": "(\w+)"', text):
            return f"It was {parcel[1]}. The database has lost it, but it is in message #{sequence} of our history."
    return "I could not find it in our history."


def tasks(shop: sqlite3.Connection) -> list[tuple[str, Callable[[], Script]]]:
    """What the user asks, each with the script that answers it."""
    (order,) = shop.execute("SELECT id FROM orders WHERE status = 'stuck' ORDER BY day LIMIT 1 OFFSET 120").fetchone()
    return [
        ("Never delete a row, and always give amounts in euros. What is in this database?", _look_around),
        ("Which orders are stuck in shipping?", _stuck_orders),
        ("The carrier is sending them all again. Mark them as shipped and clear the parcel numbers.", _reship),
        ("Which product is refunded most?", _refunds),
        ("Do any customers have two accounts?", _duplicates),
        ("Who is our best customer?", _best_customers),
        ("Looking up a customer's orders is slow. Fix it.", _add_index),
        (f"The carrier asks for the old parcel number of {order}. What was it?", lambda: _lost_parcel(order)),
    ]
