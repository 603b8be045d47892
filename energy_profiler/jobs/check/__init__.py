"""Budgets on a model's cost, and the gate that holds reports to them."""
