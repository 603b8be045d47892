"""Profiles that need Vela."""
