import os

from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from onceper.django.web import dashboard

from .jobs import invoice
from .models import Invoice, Order


@require_POST
@transaction.atomic
def order(request, total):
    made = Order.objects.create(total=total)
    invoice.enqueue(made.pk, key=f"order-{made.pk}")
    if total > 1000:
        transaction.set_rollback(True)  # the job goes with the order
        return JsonResponse({"error": "over the credit limit"}, status=402)
    return JsonResponse({"order": made.pk})


def invoices(request):
    return JsonResponse({"invoiced": list(Invoice.objects.values_list("order", flat=True))})


urlpatterns = [
    path("orders/<int:total>", order),
    path("invoices", invoices),
    path("jobs/", dashboard(token=os.environ.get("ONCEPER_WEB_TOKEN"))),
]
