"""Write made-up invoices as PDFs, and their right answers beside them, for the tutorial."""

import csv
import random
import sys
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

from reportlab.pdfgen.canvas import Canvas

COUNT = 120
PLACES = ["Alder", "Heron", "Moss", "Quarry", "Tarn", "Weir", "Gorse", "Larch", "Shingle", "Fen"]
TRADES = ["Printing", "Timber", "Cleaning", "Couriers", "Catering", "Electrics"]
GOODS = ["Labour", "Materials", "Delivery", "Monthly service", "Repairs"]
LAYOUTS = [
    "{vendor}\nInvoice {number}\nTo: {customer}\nDate: {date:%d %B %Y}\nDue: {due:%d %B %Y}\n"
    "{goods}\nSubtotal {net}\nVAT {tax}\nTotal {total}",
    "INVOICE {number}\nBill to: {customer}\nPay by {due:%Y-%m-%d}\n{goods}: {net}\nTax: {tax}\n"
    "Amount due: {total}\nIssued {date:%Y-%m-%d} by {vendor}",
    "{customer}\nPlease pay {total} by {due:%b %d, %Y}.\nThat is {net} for {goods}, plus {tax} VAT."
    "\n{vendor}, {date:%b %d, %Y}\nOur reference: {number}",
]
FIELDS = ["file", "vendor", "date", "net", "tax", "total"]


def invoice(number: int, dice: random.Random) -> dict[str, object]:
    day = date(2026, 1, 1) + timedelta(dice.randrange(330))
    net = Decimal(dice.randrange(400, 19_000) * 5).scaleb(-2)
    return {
        "file": f"{number}.pdf",
        "number": number,
        "vendor": f"{dice.choice(PLACES)} {dice.choice(TRADES)}",
        "customer": f"{dice.choice(PLACES)} Hotel",
        "date": day,
        "due": day + timedelta(30),
        "goods": dice.choice(GOODS),
        "net": net,
        "tax": net / 5,
        "total": net + net / 5,
    }


def main(folder: Path, answers: Path) -> None:
    folder.mkdir(exist_ok=True)
    dice = random.Random(0)
    invoices = [invoice(1001 + place, dice) for place in range(COUNT)]
    for each in invoices:
        canvas = Canvas(str(folder / str(each["file"])), pagesize=(420, 300), invariant=True)
        for place, line in enumerate(dice.choice(LAYOUTS).format(**each).splitlines()):
            canvas.drawString(40, 250 - 22 * place, line)
        canvas.save()
    with answers.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, FIELDS, extrasaction="ignore")
        table.writeheader()
        table.writerows(invoices)
    print(f"Wrote {COUNT} invoices to {folder}, and their right answers to {answers}.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python make_invoices.py FOLDER ANSWERS.csv")
    main(*map(Path, sys.argv[1:]))
