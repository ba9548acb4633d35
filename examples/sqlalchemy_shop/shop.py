"""Orders and their invoices, in SQLAlchemy. `python shop.py 30` places an order, and a worker invoices it."""

import os
import sys

from sqlalchemy import ForeignKey, create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from onceper import App, Run

URL = os.environ.get("DATABASE_URL", "sqlite:///shop.db")  # or postgresql+psycopg://...
engine = create_engine(URL)
Session = sessionmaker(engine)
app = App(URL)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    total: Mapped[int]


class Invoice(Base):
    __tablename__ = "invoices"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"))


@app.job(if_unknown="retry")
def invoice(order_id: int, run: Run) -> None:
    with Session.begin() as session:
        session.add(Invoice(order_id=order_id))
        run.complete_in(session)


def place(total: int) -> None:
    with Session.begin() as session:
        session.add(order := Order(total=total))
        session.flush()
        invoice.enqueue(order.id, key=f"order-{order.id}", connection=session)
        if total > 1000:
            sys.exit("over the credit limit")  # the job goes with the order


if __name__ == "__main__":
    Base.metadata.create_all(engine)
    for total in sys.argv[1:]:
        place(int(total))
    with Session() as session:
        print("invoiced:", session.scalars(select(Invoice.order_id)).all())
