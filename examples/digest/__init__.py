"""A weekly digest that each customer gets on their own day, at their own hour."""
