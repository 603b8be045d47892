"""Boards under llama.cpp, which price only a generation."""
