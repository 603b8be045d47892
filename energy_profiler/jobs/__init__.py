"""Work that spans many models or reports."""
