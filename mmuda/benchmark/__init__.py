"""Run methods on domain pairs with several seeds, and compare them in one table."""
