"""The Graph, which every reader produces and every formula reads."""
