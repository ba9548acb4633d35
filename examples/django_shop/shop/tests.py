from django.test import TransactionTestCase

from onceper import testing
from onceper.django import app

from .models import Invoice


class OrderTests(TransactionTestCase):
    def test_only_an_accepted_order_is_invoiced(self):
        self.client.post("/orders/30")
        self.client.post("/orders/5000")
        testing.wait(app)
        self.assertEqual([invoice.order.total for invoice in Invoice.objects.all()], [30])
