"""From a Graph and a hardware profile to a Report."""
