"""How to write it: each backend writes a Document or records in one format."""
