"""Cross models, input sizes, what-ifs and hardware into one table."""
